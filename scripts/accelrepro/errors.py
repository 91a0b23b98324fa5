"""Mistakes that the user can mend, and how they are shown."""

import difflib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(Exception):
    """A mistake in config, study or data. The message names the place and the mend."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, or else lists them all."""
    by_lower_case = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"Choose from: {', '.join(by_lower_case.values()) or '(there are none)'}."


@contextmanager
def plain_errors() -> Iterator[None]:
    """End the process with one message and no traceback if the user made a mistake."""
    try:
        yield
    except UserError as error:
        print(f"accelrepro: error: {error}", file=sys.stderr, flush=True)
        raise SystemExit(2) from None
