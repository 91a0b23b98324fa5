"""Gathers the folder: the wheels of both environments, their list, and the installer."""

import runpy
import shutil
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from accelrepro import layout
from accelrepro.errors import UserError, suggest
from accelrepro.files import sha256_of, write_json
from accelrepro.terminal import say
from accelrepro.wheels import install, interpreter
from accelrepro.wheels.fetching import Target, fetch, is_torch, requirements_of
from accelrepro.wheels.kit import kit_wheel

_ENVS = layout.SHIPPED / "envs"
# The kit's dependencies that are of no use without torch.
_WORKERS_ALONE = (
    "accelerate", "bitsandbytes", "deepspeed", "onnx", "onnx-ir", "onnxruntime-genai", "peft",
)  # fmt: skip


def gather(
    folder: Path, accelerator: str, host: Target, worker: Target, carried: str | None
) -> None:
    host.require_python("--host-python", (3, 11))
    worker.require_python("--python", (3, 10))
    recipes = sorted(file.stem for file in (layout.SHIPPED / "docker").glob("*.Dockerfile"))
    if accelerator not in recipes:
        raise UserError(
            f"no wheels are listed for '{accelerator}'. {suggest(accelerator, recipes)}"
        )
    _claim(folder)

    archive = interpreter.carry(carried, host, folder) if carried else None
    wheels = folder / "wheels"
    kit = kit_wheel(wheels)
    needs = {canonicalize_name(each.name): each for each in requirements_of(kit, host)}
    for_host = [each for name, each in needs.items() if name not in _WORKERS_ALONE]
    # An image's list may also name what torch needs, which the vendor's came with.
    listed = _read(_ENVS / f"{accelerator}.in")
    for_worker = [each for each in listed if canonicalize_name(each.name) in needs]

    say(f"gathering for the host, on {host}")
    host_wheels = [kit, *fetch(for_host, _read(_ENVS / "host.lock.txt"), host, wheels)]
    _require_torch_free(host_wheels[1:], host)
    say(f"gathering for the worker, on {worker}")
    worker_wheels = fetch(for_worker, _read(_ENVS / f"{accelerator}.lock.txt"), worker, wheels)
    (pip,) = fetch([Requirement("pip")], [], worker, wheels)  # a vendor's Python may have none

    files = [pip, *host_wheels, *worker_wheels, *([archive] if archive else [])]
    shutil.copyfile(install.__file__, folder / "install.py")
    listing = {
        "format_version": 1,
        "machine": worker.machine,
        "host": {"python": host.python, "wheels": [each.name for each in host_wheels]},
        "worker": {"python": worker.python, "wheels": [each.name for each in worker_wheels]},
        "pip": pip.name,
        "interpreter": archive and archive.name,
        "vendors": runpy.run_path(str(layout.SHIPPED / "docker" / "install.py"))["VENDORS"],
        "sha256": {file.relative_to(folder).as_posix(): sha256_of(file) for file in files},
    }
    write_json(folder / install.LISTING, listing)
    size_mib = sum(file.stat().st_size for file in set(files)) / 2**20
    print(f"Carry {folder} ({size_mib:,.0f} MiB) over. Run its install.py in the vendor's Python.")
    if not archive:
        print(f"That machine must have Python {host.python} too. If not, add `--interpreter`.")


def _claim(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()) and not (folder / install.LISTING).exists():
        raise UserError(f"{folder} holds other files. Name a new or an empty folder.")
    (folder / "wheels").mkdir(parents=True, exist_ok=True)
    write_json(folder / install.LISTING, {})  # unfinished, until the real one replaces it


def _read(file: Path) -> list[Requirement]:
    requirements = []
    for line in file.read_text().splitlines():
        if line.startswith("-r "):
            requirements += _read(file.with_name(line.removeprefix("-r ")))
        elif line[:1].isalnum():
            requirements.append(Requirement(line))
    return requirements


def _require_torch_free(wheels: list[Path], host: Target) -> None:
    for wheel in wheels:
        for need in (each for each in requirements_of(wheel, host) if is_torch(each.name)):
            raise UserError(f"{wheel.name} needs {need.name}, which the host is to do without.")
