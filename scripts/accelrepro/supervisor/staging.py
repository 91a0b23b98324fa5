"""A copy of the kit's code alone, which any interpreter or container can be given."""

import os
import shutil
from functools import cache
from pathlib import Path

from accelrepro import layout


@cache
def _sources() -> tuple[str, list[Path]]:
    files = [file for file in layout.PACKAGE.rglob("*.py") if layout.STUDIES not in file.parents]
    return layout.digest_of(files), files


def staged_code() -> Path:
    """Return a folder for PYTHONPATH. It is named by its content, so it never changes in use."""
    name, files = _sources()
    folder = layout.SCRATCH / "code" / name
    if not folder.exists():
        partial = folder.with_name(f".{name}.{os.uname().nodename}.{os.getpid()}")
        for file in files:
            copy = partial / file.relative_to(layout.PACKAGE.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        try:
            partial.rename(folder)
        except OSError:  # another job was quicker
            shutil.rmtree(partial)
    return folder
