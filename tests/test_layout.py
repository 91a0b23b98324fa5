"""Which part of the package may import what."""

import os
import subprocess
import sys

import pytest

from accelrepro import layout

_OF_THE_HOST = ("containers", "doctor", "result_sets", "tuning", "wheels")


@pytest.mark.parametrize(
    ("parts", "forbidden"),
    [
        (
            ["plan", "data", "analysis", "report", "supervisor", *_OF_THE_HOST],
            ["torch", "transformers", "snakemake"],
        ),
        (
            ["worker"],
            ["snakemake", "accelrepro.plan", "accelrepro.data.sources", "accelrepro.report"],
        ),
    ],
)
def test_imports(parts, forbidden):
    files = [file for part in parts for file in (layout.PACKAGE / part).rglob("*.py")]
    modules = [
        ".".join(file.relative_to(layout.PACKAGE.parent).with_suffix("").parts) for file in files
    ]
    program = (
        f"import sys, {', '.join(modules)}; print([m for m in {forbidden} if m in sys.modules])"
    )
    environment = os.environ | layout.python_environment()
    assert (
        subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
        == "[]\n"
    )
