"""Which part of the package may import what."""

import ast
import os
import subprocess
import sys

import pytest

from accelrepro import layout

_OF_THE_HOST = ("containers", "doctor", "result_sets", "supervisor", "tuning", "wheels")
_WITHOUT_TORCH = ("plan", "data", "analysis", "report", *_OF_THE_HOST)
_NOT_THE_WORKERS = [
    "snakemake",
    *(f"accelrepro.{part}" for part in ("plan", "data.sources", "analysis", "report")),
    *(f"accelrepro.{part}" for part in _OF_THE_HOST),
]


def files_of(parts):
    return [file for part in parts for file in (layout.PACKAGE / part).rglob("*.py")]


def named_in(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (f"{package}{each.name}." for each in node.names)


@pytest.mark.parametrize(
    ("parts", "forbidden"),
    [(_WITHOUT_TORCH, ["torch", "transformers", "snakemake"]), (["worker"], _NOT_THE_WORKERS)],
)
def test_what_importing_a_part_brings_with_it(parts, forbidden):
    paths = (file.relative_to(layout.PACKAGE.parent).with_suffix("") for file in files_of(parts))
    modules = ", ".join(".".join(path.parts) for path in paths)
    program = f"import sys, {modules}; print([m for m in {forbidden} if m in sys.modules])"
    environment = os.environ | layout.python_environment()
    found = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert found == "[]\n"


@pytest.mark.parametrize(
    ("parts", "forbidden"),
    [(_WITHOUT_TORCH, ["torch", "snakemake"]), (["worker"], _NOT_THE_WORKERS)],
)
def test_what_a_part_imports_even_within_its_functions(parts, forbidden):
    starts = tuple(f"{name}." for name in forbidden)
    named = [(file.name, name) for file in files_of(parts) for name in named_in(file)]
    assert named and not [each for each in named if each[1].startswith(starts)]
