"""Faster ways to the same numbers. Each is a setting, and a test holds it to the plain way."""
