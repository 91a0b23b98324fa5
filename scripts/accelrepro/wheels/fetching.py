"""Wheels for another machine, from wherever pip is configured to look."""

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from fnmatch import fnmatch
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from accelrepro.core.errors import UserError
from accelrepro.core.terminal import say

_TORCH = ("torch*", "*triton*", "nvidia-*", "cuda-*")
FOR_NEW_TORCH = {"torchao"}  # no part of a build; with an older torch it breaks transformers
_GLIBC = 28  # 2.28: what torch itself asks for, from 2.7 on
_NO_WHEEL = re.compile(r"No matching distribution found for ([\w.-]+)")


@dataclass(frozen=True)
class WheelPlatform:
    python: str
    machine: str

    def __str__(self) -> str:
        return f"Python {self.python} for Linux {self.machine}"

    def is_at_least(self, oldest: tuple[int, int]) -> bool:
        is_version = re.fullmatch(r"3\.\d+", self.python)
        return bool(is_version) and tuple(map(int, self.python.split("."))) >= oldest

    def require_python(self, option: str, oldest: tuple[int, int]) -> None:
        if not self.is_at_least(oldest):
            raise UserError(
                f"{option} is '{self.python}'. Give only major.minor, "
                f"{oldest[0]}.{oldest[1]} or later."
            )

    def needs(self, requirement: Requirement, extra: str = "") -> bool:
        environment = {
            "extra": extra,
            "implementation_name": "cpython",
            "implementation_version": f"{self.python}.99",
            "os_name": "posix",
            "platform_machine": self.machine,
            "platform_python_implementation": "CPython",
            "platform_system": "Linux",
            "python_full_version": f"{self.python}.99",
            "python_version": self.python,
            "sys_platform": "linux",
        }
        return not requirement.marker or requirement.marker.evaluate(environment)

    def pip_options(self) -> list[str]:
        systems = [*(f"manylinux_2_{minor}" for minor in range(_GLIBC, 4, -1)), "manylinux2014"]
        platforms = [f"--platform={system}_{self.machine}" for system in systems]
        return [f"--python-version={self.python}.99", "--implementation=cp", *platforms]


def is_torch(name: str) -> bool:
    """Say whether the package is torch, or a part of some build of it."""
    name = canonicalize_name(name)
    return name not in FOR_NEW_TORCH and any(fnmatch(name, pattern) for pattern in _TORCH)


def requirements_of(wheel: Path, target: WheelPlatform, extra: str = "") -> list[Requirement]:
    with zipfile.ZipFile(wheel) as archive:
        (name,) = filter(re.compile(r"[^/]+\.dist-info/METADATA").fullmatch, archive.namelist())
        lines = BytesHeaderParser().parsebytes(archive.read(name)).get_all("Requires-Dist", [])
    return [each for each in map(Requirement, lines) if target.needs(each, extra)]


def build(source: str, folder: Path) -> Path:
    """Build a wheel here, so that the other machine needs neither a network nor a compiler."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        ran = _pip(["wheel", f"--wheel-dir={scratch}", source])
        if ran.returncode:
            raise _failure(f"pip could not get or build {source}", ran)
        (wheel,) = Path(scratch).iterdir()
        if not wheel.name.endswith("-none-any.whl"):
            raise UserError(
                f"{source} has compiled code, and no wheel for that Python and processor. "
                "Build one on such a machine, and set PIP_FIND_LINKS to its folder."
            )
        return wheel.replace(folder / wheel.name)


def download_or_build(
    asked: Mapping[str, str], target: WheelPlatform, folder: Path
) -> dict[str, Path]:
    wheels = download(asked, target, folder)
    for name in sorted(asked.keys() - wheels.keys()):
        say(f"  pip finds no wheel of {asked[name]}; building one")
        wheels[name] = build(asked[name], folder)
    return wheels


def download(asked: Mapping[str, str], target: WheelPlatform, folder: Path) -> dict[str, Path]:
    """`asked` maps names to requirements. Packages that have no wheel are left out."""
    left = dict(asked)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        options = ["download", "--only-binary=:all:", f"--dest={scratch}", *target.pip_options()]
        while left and (ran := _pip([*options, *left.values()])).returncode:
            if not (missing := _NO_WHEEL.search(ran.stderr)):
                raise _failure("pip could not download the wheels", ran)
            del left[canonicalize_name(missing[1])]
        wheels = [wheel.replace(folder / wheel.name) for wheel in list(Path(scratch).iterdir())]
    return {parse_wheel_filename(wheel.name)[0]: wheel for wheel in wheels}


def _pip(arguments: Sequence[str]) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "pip", *arguments, "--no-deps", "--no-input", "--quiet"]
    # DeepSpeed must compile its kernels on the machine that runs them.
    variables = os.environ | {"DS_BUILD_OPS": "0", "PYTHONSAFEPATH": "1"}
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def _failure(what: str, ran: subprocess.CompletedProcess[str]) -> UserError:
    said = "\n".join(ran.stderr.strip().splitlines()[-12:])
    return UserError(f"{what}. Check the network, and `pip config list`. It said:\n{said}")
