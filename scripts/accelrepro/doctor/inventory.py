"""Prints its Python's version, and those of the packages named, without importing any of them.

It is given as text to the worker's interpreter, which may be far too old for the rest of the kit.
"""

import json
import platform
import sys
from contextlib import suppress

if __name__ == "__main__":
    try:
        from importlib.metadata import version
    except ImportError:  # before Python 3.8

        def version(distribution_name: str) -> str:
            return str(__import__("pkg_resources").get_distribution(distribution_name).version)

    packages = {}
    for name in sys.argv[1:]:
        with suppress(Exception):
            packages[name] = version(name)
    python = {"python": platform.python_version(), "executable": sys.executable}
    print(json.dumps({**python, "packages": packages}))
