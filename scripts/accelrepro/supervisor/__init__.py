"""Stands around the worker, so that every way in which a run can end leaves a record."""
