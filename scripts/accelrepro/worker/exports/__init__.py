"""Writes a language model in an engine's own format."""
