"""Run performance studies, and report what was measured and how sure it is."""

__version__ = "0.1.0"
