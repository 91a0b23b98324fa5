"""The report's sentences in the reader's language."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import yaml

LOCALES = Path(__file__).parent / "locales"

_language = ContextVar("language", default="en")


@contextmanager
def speaking(language: str) -> Iterator[None]:
    token = _language.set(language)
    try:
        yield
    finally:
        _language.reset(token)


def tr(template: str, /, **values: object) -> str:
    """Translate a literal English template, then fill it in. The values are never read as one."""
    return catalogue(_language.get()).get(template, template).format(**values)


@cache
def catalogue(language: str) -> dict[str, str]:
    """Return English → that language, from all the files in its folder."""
    files = sorted((LOCALES / language).glob("*.yaml"))
    return {key: text for file in files for key, text in yaml.safe_load(file.read_bytes()).items()}
