"""A copy of the kit's code alone, which any interpreter or container can be given."""

import os
import shutil
from functools import cache
from pathlib import Path

from accelrepro import layout


@cache
def _digest() -> str:
    code = (file for file in layout.PACKAGE.rglob("*.py") if layout.STUDIES not in file.parents)
    return layout.digest_of(code)


def staged_code() -> Path:
    """Return a folder for PYTHONPATH. It is named by its content, so it never changes in use."""
    folder = layout.SCRATCH / "code" / _digest()
    if not folder.exists():
        partial = folder.with_name(f".{folder.name}.{os.uname().nodename}.{os.getpid()}")
        _copy(layout.PACKAGE, partial / layout.PACKAGE.name)
        try:
            partial.rename(folder)
        except OSError:  # another job was quicker
            shutil.rmtree(partial)
    return folder


def _copy(package: Path, target: Path) -> None:
    """Keep the sources' dates, so that what Python has compiled of them stays valid."""
    for file in (*package.rglob("*.py"), *package.rglob("*.pyc")):
        if layout.STUDIES not in file.parents:
            copy = target / file.relative_to(package)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, copy)
