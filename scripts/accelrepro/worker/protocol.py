"""How the worker and its supervisor understand each other. This imports no torch."""

OUTCOME = "outcome.json"
FAILURES = "failure-*.json"  # one a rank; the earliest is the cause
PROGRESS_PREFIX = "progress: "
EXIT_STOPPED = 143


class Unsupported(Exception):
    """This device or environment cannot really do what the settings ask."""


class Failed(Exception):
    """The run went wrong in a way that trying again will not mend, such as NaN."""


class Stopped(Exception):
    """The run was asked to stop, and has saved what it needs to resume."""
