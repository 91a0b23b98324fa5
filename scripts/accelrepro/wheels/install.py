"""Installs accelrepro from this folder, with no network. Run it with the vendor's Python.

It makes two environments: the worker's, which also sees the vendor's packages, and the host's,
which has no torch. If the folder was gathered with `--freeze` for Python 3.11 or later, one
environment serves as both. The vendor's environment is never changed.
"""

# `accelrepro wheels` copies this file, so it may use only the standard library and the carried pip.

from __future__ import annotations  # so that an old Python still reaches the version check

import argparse
import contextlib
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import shlex
import shutil
import site
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

LISTING = "wheels.json"
FREEZE_COMMAND = "python -m pip list --format=freeze > freeze.txt"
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
    torch = require_vendor_python(listing, destination)
    verify_checksums(listing)
    wheels = listing["worker"]["wheels"]
    if "expected" in listing:
        require_expected(listing)
        kept = vendor_versions(["torch"])
    else:
        kept = vendor_versions(listing["vendors"])
        wheels = [name for name in wheels if name.split("-")[0].lower() not in kept]
    prepare_destination(destination)

    if listing.get("one_environment"):
        folder = destination / "env"
        host = worker = make_environment(sys.executable, folder, wheels, listing)
    else:
        folder = destination / "worker"
        base = find_host_python(listing, options.host_python, destination)
        host = make_environment(base, destination / "host", listing["host"]["wheels"], listing)
        worker = make_environment(sys.executable, folder, wheels, listing)
    link_vendor_packages(folder)
    if (found := output_of(worker, _TORCH)) != torch:
        sys.exit(f"The worker would import torch from {found}, not the vendor's {torch}.")

    print("Kept the vendor's", ", ".join(f"{name} {kept[name]}" for name in sorted(kept)))
    print_next_steps(host, worker)


def print_next_steps(host: str, worker: str) -> None:
    if worker != host:
        line = f"python: {json.dumps(worker, ensure_ascii=False)}"
        print(f"\nPut this line in config.yaml:\n\n    {line}")
    program = shlex.quote(str(Path(host).with_name("accelrepro")))
    print(f"\nIn your working folder, run:\n\n    {program} doctor\n    {program} run")


def require_vendor_python(listing: dict[str, Any], destination: Path) -> str:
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


def verify_checksums(listing: dict[str, Any]) -> None:
    for name, checksum in listing["sha256"].items():
        file = _HERE / name
        if not file.exists() or hashlib.sha256(file.read_bytes()).hexdigest() != checksum:
            sys.exit(f"{file} is missing or damaged. Copy it again.")


def require_expected(listing: dict[str, Any]) -> None:
    """Check that the packages skipped because of `--freeze` are installed, and new enough."""
    # The vendor's environment need not have `packaging`, but pip has a copy.
    sys.path.insert(0, str(_HERE / "wheels" / listing["pip"]))
    parse = importlib.import_module("pip._vendor.packaging.requirements").Requirement
    del sys.path[0]
    here = installed()
    unmet: dict[str, str] = {}
    for need in listing["expected"]:
        name, requirement = need["name"], parse(need["name"] + need["versions"])
        if name not in here or not satisfies(here[name].version, requirement.specifier):
            found = f"is {here[name].version}" if name in here else "is not installed"
            unmet.setdefault(name, f"  {name} {found}, and {need['by']} needs {requirement}")
    if unmet:
        sys.exit(
            f"The freeze that {_HERE} was gathered for does not match {sys.executable}:\n"
            + "\n".join(unmet.values())
            + f"\nIf this is the vendor's Python, run `{FREEZE_COMMAND}` with it, and gather "
            "the folder again with that file."
        )
    require_no_conflict(listing, here, parse)


def require_no_conflict(
    listing: dict[str, Any], here: dict[str, importlib.metadata.Distribution], parse: Any
) -> None:
    """`wheels` checked the published builds, but a vendor's may have other requirements."""
    parts = (wheel.split("-") for wheel in listing["worker"]["wheels"])
    carried = {canonical(name): version for name, version, *_ in parts}
    used = sorted({need["name"] for need in listing["expected"]})
    for name in used:  # the list grows during the loop
        for line in here[name].requires or []:
            try:
                need = parse(line)
            except ValueError:  # older tools allowed such lines as `pytz>=2020.*`
                continue
            other = canonical(need.name)
            if other not in here or (need.marker and not need.marker.evaluate({"extra": ""})):
                continue
            if other not in carried:
                if other not in used and other != "torch":
                    used.append(other)
            elif satisfies(here[other].version, need.specifier) and not satisfies(
                carried[other], need.specifier
            ):
                sys.exit(
                    f"This machine's {name} {here[name].version} needs {other}{need.specifier}, "
                    f"and {other} {carried[other]} was carried. Gather the folder again, and add "
                    f"`--include {name}`."
                )


def satisfies(version: str, specifier: Any) -> bool:
    """A vendor's `2.6.0a0+ecf3bae` counts as 2.6.0, as it does for `accelrepro doctor`."""
    numbers = re.match(r"(\d+!)?\d+(\.\d+)*", version)
    for spelling in (version, numbers[0] if numbers else version):
        with contextlib.suppress(ValueError):  # not a version by the standard
            if specifier.contains(spelling, prereleases=True):
                return True
    return not specifier


def prepare_destination(destination: Path) -> None:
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
    if not python or output_of(python, _VERSION) != version:
        sys.exit(
            f"The host needs Python {version}, and {named or 'PATH'} has no working one. Name "
            "one with `--host-python`, or gather the folder again with `--interpreter conda-forge`."
        )
    return python


def make_environment(base: str, folder: Path, wheels: list[str], listing: dict[str, Any]) -> str:
    print(f"Installing {len(wheels)} packages in {folder}", flush=True)
    run(base, "-I", "-m", "venv", "--clear", "--without-pip", folder)
    python = str(folder / "bin" / "python")
    pip = _HERE / "wheels" / listing["pip"] / "pip"
    # No resolver: the list is complete, and a vendor's torch often lacks what it says it needs.
    options = ["--no-deps", "--no-index", "--no-cache-dir", "--disable-pip-version-check"]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        files = [decompressed(_HERE / "wheels" / name, Path(scratch)) for name in wheels]
        if files:  # the machine may already have all that the worker needs
            run(python, "-I", pip, "install", "--quiet", "--no-compile", *options, *files)
    # pip would use one core. Like pip, pass over files that are not this Python's.
    compile_all = [python, "-I", "-m", "compileall", "-qq", "-j", "0", str(folder / "lib")]
    subprocess.run(compile_all, check=False)
    return python


def decompressed(file: Path, scratch: Path) -> Path:
    if file.suffix != ".xz":
        return file
    try:
        import lzma
    except ImportError:
        sys.exit(f"{sys.executable} has no lzma module. Gather the folder without `--freeze`.")
    with lzma.open(file) as compressed, (scratch / file.stem).open("wb") as wheel:
        shutil.copyfileobj(compressed, wheel)
    return scratch / file.stem


def vendor_versions(patterns: list[str]) -> dict[str, str]:
    """Return the installed versions of the matching packages, named as in wheel file names."""
    return {
        name.replace("-", "_"): package.version
        for name, package in installed().items()
        if any(fnmatch(name, pattern) for pattern in patterns)
    }


def installed() -> dict[str, importlib.metadata.Distribution]:
    # Reversed, so that of two copies the one that Python imports is the one that counts.
    found = reversed(list(importlib.metadata.distributions()))
    return {canonical(each.metadata["Name"] or ""): each for each in found}


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def link_vendor_packages(environment: Path) -> None:
    """`--system-site-packages` would miss a vendor's environment that is itself a virtual one."""
    sites = {*site.getsitepackages(), site.getusersitepackages()}
    lines = [f"import site; site.addsitedir({path!a})\n" for path in sys.path if path in sites]
    (packages,) = environment.glob("lib/python*/site-packages")
    (packages / "vendor.pth").write_text("".join(lines))


def output_of(python: str, code: str) -> str:
    # From a folder with no modules, as `-c` would import from the working one.
    ran = subprocess.run([python, "-c", code], capture_output=True, text=True, cwd=_HERE)
    return ran.stdout.strip().rpartition("\n")[2]


def run(*command: str | Path) -> None:
    # Ignore this machine's pip settings: they assume the vendor's environment and a network.
    variables = {name: text for name, text in os.environ.items() if not name.startswith("PIP_")}
    if subprocess.run(command, env=variables | {"PIP_CONFIG_FILE": os.devnull}).returncode:
        sys.exit(f"{command[0]} failed with the error above. Fix that, and run the same command.")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"{error}. Fix that, and run the same command.")
