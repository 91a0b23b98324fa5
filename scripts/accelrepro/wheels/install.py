"""Installs accelrepro from this folder, with no network. Run it with the vendor's Python.

It makes two environments: the host's, without torch, and the worker's, laid over the vendor's.
The vendor's own is not written to.
"""

# `accelrepro wheels` copies this file, so it keeps to the standard library.

from __future__ import annotations  # so that too old a Python gets as far as being told so

import argparse
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import shlex
import shutil
import site
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

LISTING = "wheels.json"
_HERE = Path(__file__).absolute().parent
_MARK = ".made-by-accelrepro"
_VERSION = "import platform; print('%s.%s' % platform.python_version_tuple()[:2])"
_TORCH = "from importlib.util import find_spec; print(getattr(find_spec('torch'), 'origin', None))"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("destination", type=Path, help="a new folder, which cannot be moved later")
    parser.add_argument("--host-python", help="the host's interpreter, if none was carried")
    options = parser.parse_args()
    destination = options.destination.absolute()
    listing = json.loads((_HERE / LISTING).read_bytes())
    torch = require_a_fit(listing, destination)
    require_whole(listing)
    claim(destination)

    base = find_host_python(listing, options.host_python, destination)
    host = make_environment(base, destination / "host", listing["host"]["wheels"], listing)
    kept = vendors_packages(listing["vendors"])
    wheels = [
        name for name in listing["worker"]["wheels"] if name.split("-")[0].lower() not in kept
    ]
    worker = make_environment(sys.executable, destination / "worker", wheels, listing)
    lay_over_this_one(destination / "worker")
    if (found := answer(worker, _TORCH)) != torch:
        sys.exit(f"The worker would import torch from {found}, not the vendor's {torch}.")

    print("Kept the vendor's", ", ".join(f"{name} {kept[name]}" for name in sorted(kept)))
    print(
        f"\nPut this line in config.yaml:\n\n    python: {json.dumps(worker, ensure_ascii=False)}"
    )
    print(f"\nThen run:\n\n    {shlex.quote(str(Path(host).with_name('accelrepro')))} doctor")


def require_a_fit(listing: dict[str, Any], destination: Path) -> str:
    """Return where the vendor's torch is, if this is the Python that the folder was made for."""
    if not listing:
        sys.exit(f"`accelrepro wheels` did not finish {_HERE}. Run it again.")
    spec = importlib.util.find_spec("torch")
    if not (spec and spec.origin) or destination.resolve() in Path(sys.prefix).resolve().parents:
        sys.exit(f"{sys.executable} has no torch of its own. Run this with the vendor's Python.")
    version, machine = ".".join(platform.python_version_tuple()[:2]), platform.machine()
    if (version, machine) != (listing["worker"]["python"], listing["machine"]):
        sys.exit(
            f"{_HERE} is for Python {listing['worker']['python']} on {listing['machine']}. "
            f"Gather it again, with `--python {version} --machine {machine}`."
        )
    return spec.origin


def require_whole(listing: dict[str, Any]) -> None:
    for name, checksum in listing["sha256"].items():
        file = _HERE / name
        if not file.exists() or hashlib.sha256(file.read_bytes()).hexdigest() != checksum:
            sys.exit(f"{file} is missing or damaged. Copy it again.")


def claim(destination: Path) -> None:
    if destination.exists() and any(destination.iterdir()) and not (destination / _MARK).exists():
        sys.exit(f"{destination} holds other files. Name a new or an empty folder.")
    destination.mkdir(parents=True, exist_ok=True)
    (destination / _MARK).touch()


def find_host_python(listing: dict[str, Any], named: str | None, destination: Path) -> str:
    version = listing["host"]["python"]
    if listing["interpreter"] and not named:
        folder = destination / "python"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        run("tar", "-xf", _HERE / listing["interpreter"], "--no-same-owner", "-C", folder)
        program = f"bin/python{version}"
        named = str(next(iter([*folder.glob(program), *folder.glob(f"*/{program}")])))
    elif not named and version == listing["worker"]["python"]:
        named = sys.executable
    python = shutil.which(named or f"python{version}")
    python = python and str(Path(python).absolute())
    if not python or answer(python, _VERSION) != version:
        sys.exit(
            f"The host needs Python {version}, and {named or 'PATH'} gives none that runs. Name "
            "one with `--host-python`, or gather the folder again with `--interpreter conda-forge`."
        )
    return python


def make_environment(base: str, folder: Path, wheels: list[str], listing: dict[str, Any]) -> str:
    print(f"Installing {len(wheels)} packages in {folder}", flush=True)
    run(base, "-I", "-m", "venv", "--clear", "--without-pip", folder)
    python = str(folder / "bin" / "python")
    pip = _HERE / "wheels" / listing["pip"] / "pip"
    # No resolver: the list is complete, and a vendor's torch often lacks what it says it needs.
    options = [
        "--no-deps",
        "--no-index",
        "--no-cache-dir",
        "--disable-pip-version-check",
        "--quiet",
    ]
    run(python, "-I", pip, "install", *options, *(_HERE / "wheels" / name for name in wheels))
    return python


def vendors_packages(patterns: list[str]) -> dict[str, str]:
    """Return the versions of what only the vendor may build, by the names that wheels bear."""
    # Reversed, so that of two copies the one that Python imports is the one that counts.
    found = reversed(list(importlib.metadata.distributions()))
    versions = {(each.metadata["Name"] or "").lower(): each.version for each in found}
    return {
        name.replace("-", "_"): version
        for name, version in versions.items()
        if any(fnmatch(name.replace("_", "-"), pattern) for pattern in patterns)
    }


def lay_over_this_one(environment: Path) -> None:
    """`--system-site-packages` would miss a vendor's environment that is itself a virtual one."""
    sites = {*site.getsitepackages(), site.getusersitepackages()}
    lines = [f"import site; site.addsitedir({path!a})\n" for path in sys.path if path in sites]
    (packages,) = environment.glob("lib/python*/site-packages")
    (packages / "vendor.pth").write_text("".join(lines))


def answer(python: str, code: str) -> str:
    # From a folder with no modules, as `-c` would import from the working one.
    ran = subprocess.run([python, "-c", code], capture_output=True, text=True, cwd=_HERE)
    return ran.stdout.strip().rpartition("\n")[2]


def run(*command: str | Path) -> None:
    # This machine's settings for pip are meant for the vendor's environment, and for a network.
    variables = {name: text for name, text in os.environ.items() if not name.startswith("PIP_")}
    if subprocess.run(command, env=variables | {"PIP_CONFIG_FILE": os.devnull}).returncode:
        sys.exit(f"{command[0]} failed, as it says above. Mend that, and run the same command.")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"{error}. Mend that, and run the same command.")
