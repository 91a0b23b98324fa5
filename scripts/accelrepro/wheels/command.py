"""Gathers the folder: the wheels of the environments, their list, and the installer."""

import runpy
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from accelrepro.core import layout
from accelrepro.core.errors import UserError, suggest
from accelrepro.core.files import sha256_of, write_json
from accelrepro.core.terminal import say
from accelrepro.doctor.software import PACKAGES
from accelrepro.wheels import install, interpreter, summary
from accelrepro.wheels.fetching import FOR_NEW_TORCH, WheelPlatform, is_torch, requirements_of
from accelrepro.wheels.freeze import Freeze, has, read_freeze
from accelrepro.wheels.kit import kit_wheel
from accelrepro.wheels.resolving import Resolved, fetch, fetch_missing
from accelrepro.wheels.shrinking import compress_large, strip_solvers

_ENVS = layout.SHIPPED / "envs"
_HOST_PYTHON = (3, 11)
# The kit's dependencies that are of no use without torch.
_WORKER_ONLY = (
    "accelerate", "bitsandbytes", "deepspeed", "onnx", "onnx-ir", "onnxruntime-genai", "peft",
)  # fmt: skip
# What each is needed for. sentencepiece is always packed: it is small, and many models need it.
_OPTIONAL = {
    name: need.only_for
    for name, need in PACKAGES.items()
    if need.only_for and name != "sentencepiece"
} | {"datasets": "a data set's `config` and `split`"}  # it may need a newer, large pyarrow


def gather(
    folder: Path,
    accelerator: str,
    host: WheelPlatform | None,
    worker: WheelPlatform,
    interpreter_source: str | None,
    freeze_file: Path | None = None,
    include: Sequence[str] = (),
) -> None:
    worker.require_python("--python", (3, 10))
    one_environment = freeze_file is not None and worker.is_at_least(_HOST_PYTHON)
    host = _host_platform(host, worker, bool(interpreter_source), one_environment)
    _require_recipe(accelerator)
    freeze = read_freeze(freeze_file) if freeze_file else {}
    host_lock = _read(_ENVS / "host.lock.txt")
    lock = [*(host_lock if one_environment else []), *_read(_ENVS / f"{accelerator}.lock.txt")]
    pinned = {str(canonicalize_name(pin.name)) for pin in lock if worker.needs(pin)}
    include = _names_to_include(include, freeze, pinned)
    _prepare_folder(folder)

    archive = interpreter.carry(interpreter_source, host, folder) if interpreter_source else None
    wheels = folder / "wheels"
    kit = kit_wheel(wheels)
    needs = {str(canonicalize_name(each.name)): each for each in requirements_of(kit, host)}
    # An image's list may also name torch's own dependencies, which the vendor's torch has already.
    listed = _read(_ENVS / f"{accelerator}.in")
    extras = {each.name: each for each in listed if each.name in _OPTIONAL.keys() - needs.keys()}
    for_worker = [each for each in listed if canonicalize_name(each.name) in needs | extras]
    host_wheels: list[Path] = []
    if one_environment:
        for_worker += needs.values()
    else:
        say(f"gathering for the host, on {host}")
        for_host = [each for name, each in needs.items() if name not in _WORKER_ONLY]
        host_wheels = [kit, *fetch(for_host, host_lock, host, wheels)]
        _require_torch_free(host_wheels[1:], host)
    # An optional package costs nothing more if it is carried for the host anyway.
    optional = _OPTIONAL.keys() - set(map(_name_of, host_wheels)) if freeze else FOR_NEW_TORCH
    for_worker = [each for each in for_worker if canonicalize_name(each.name) not in optional]

    say(f"gathering for {'one environment' if one_environment else 'the worker'}, on {worker}")
    resolved = fetch_missing(for_worker, lock, worker, wheels, freeze, include)
    worker_wheels = [*([kit] if one_environment else []), *sorted(resolved.wheels.values())]
    (pip,) = fetch([Requirement("pip")], [], worker, wheels)  # a vendor's Python may have none
    if freeze:
        _remove_unused(wheels, [pip, *host_wheels, *worker_wheels])
        for wheel in {*host_wheels, *worker_wheels}:
            if _name_of(wheel) == "pulp":
                strip_solvers(wheel)
    if one_environment:  # with a separate host environment it is slow, and saves too little
        worker_wheels = compress_large(worker_wheels)

    files = [pip, *host_wheels, *worker_wheels, *([archive] if archive else [])]
    shutil.copyfile(install.__file__, folder / "install.py")
    vendors = runpy.run_path(str(layout.SHIPPED / "docker" / "install.py"))["VENDORS"]
    listing = {
        "format_version": 1,
        "machine": worker.machine,
        "host": {"python": host.python, "wheels": [each.name for each in host_wheels]},
        "worker": {"python": worker.python, "wheels": [each.name for each in worker_wheels]},
        "pip": pip.name,
        "interpreter": archive and archive.name,
        "vendors": vendors,
        "sha256": {file.relative_to(folder).as_posix(): sha256_of(file) for file in files},
        **({"one_environment": one_environment, "expected": _expected(resolved)} if freeze else {}),
    }
    write_json(folder / install.LISTING, listing)

    if freeze:
        summary.print_choices(resolved, freeze, vendors)
        usable = needs | extras
        absent = (optional & pinned & usable.keys()) - resolved.wheels.keys()
        left_out = [name for name in sorted(absent) if not has(freeze, usable[name])]
        summary.print_left_out({name: _OPTIONAL[name] for name in left_out})
    summary.print_size(folder)
    if not archive and not one_environment:
        print(f"That machine must have Python {host.python} too. If not, add `--interpreter`.")


def _host_platform(
    host: WheelPlatform | None, worker: WheelPlatform, has_interpreter: bool, one_environment: bool
) -> WheelPlatform:
    if not one_environment:
        host = host or WheelPlatform("{}.{}".format(*_HOST_PYTHON), worker.machine)
        host.require_python("--host-python", _HOST_PYTHON)
        return host
    if has_interpreter or host not in (None, worker):
        raise UserError(
            f"with --freeze, the host also runs in the vendor's Python {worker.python}. "
            f"Leave out {'--interpreter' if has_interpreter else '--host-python'}."
        )
    return worker


def _require_recipe(accelerator: str) -> None:
    recipes = sorted(file.stem for file in (layout.SHIPPED / "docker").glob("*.Dockerfile"))
    if accelerator not in recipes:
        raise UserError(
            f"no wheels are listed for '{accelerator}'. {suggest(accelerator, recipes)}"
        )


def _names_to_include(words: Sequence[str], freeze: Freeze, pinned: set[str]) -> list[str]:
    if words and not freeze:
        raise UserError("--include needs --freeze. Without it, optional packages are packed too.")
    names = [str(canonicalize_name(each)) for each in ",".join(words).split(",") if each]
    for name in names:
        if is_torch(name):
            raise UserError(f"--include: {name} is never packed, as the vendor's build must stay.")
        if name not in pinned:
            raise UserError(
                f"--include takes the names of packages in the lock for this card and Python, and "
                f"'{name}' is not one. {suggest(name, sorted(pinned))}"
            )
    return names


def _prepare_folder(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()) and not (folder / install.LISTING).exists():
        raise UserError(f"{folder} holds other files. Name a new or an empty folder.")
    (folder / "wheels").mkdir(parents=True, exist_ok=True)
    write_json(folder / install.LISTING, {})  # unfinished, until the real one replaces it


def _remove_unused(wheels: Path, used: list[Path]) -> None:
    """Wheels from an earlier run, finished or not, would count against an upload limit."""
    if unused := set(wheels.glob("*.whl*")) - set(used):
        say(f"removing {len(unused)} earlier wheels from {wheels}")
    for wheel in unused:
        wheel.unlink()


def _expected(resolved: Resolved) -> list[dict[str, Any]]:
    rows = {(each.name, str(each.requirement.specifier), each.by) for each in resolved.expected}
    return [{"name": name, "versions": versions, "by": by} for name, versions, by in sorted(rows)]


def _name_of(wheel: Path) -> str:
    return canonicalize_name(wheel.name.split("-")[0])


def _read(file: Path) -> list[Requirement]:
    requirements = []
    for line in file.read_text().splitlines():
        if line.startswith("-r "):
            requirements += _read(file.with_name(line.removeprefix("-r ")))
        elif line[:1].isalnum():
            requirements.append(Requirement(line))
    return requirements


def _require_torch_free(wheels: list[Path], host: WheelPlatform) -> None:
    for wheel in wheels:
        if names := [each.name for each in requirements_of(wheel, host) if is_torch(each.name)]:
            raise UserError(f"{wheel.name} needs {names[0]}, but the host must run without torch.")
