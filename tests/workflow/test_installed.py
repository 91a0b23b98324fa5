"""The wheel, in an environment of its own and an empty folder."""

import json
import os
import subprocess
import sys
import sysconfig
import venv

import pytest

from accelrepro import layout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder]
    subprocess.run([*build, layout.SHIPPED], check=True, capture_output=True)
    venv.create(folder / "venv")
    python = folder / "venv" / "bin" / "python"
    install = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-compile",
    ]
    subprocess.run([*install, *folder.glob("*.whl")], check=True, capture_output=True)
    # The dependencies are borrowed, as installing them again would take minutes.
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "venv"


def test_init_then_run(installed, tmp_path, qwen2):
    def accelrepro(*arguments):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [installed / "bin" / "accelrepro", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    def package_files():
        return {path for path in installed.rglob("*.*") if "__pycache__" not in path.parts}

    before = package_files()
    assert "gpt2/packed-r1" in accelrepro("run", "--dry-run").stdout
    assert accelrepro("init").returncode == 0
    assert "would overwrite" in accelrepro("init").stderr
    tiny = f"locations={{HuggingFaceTB/SmolLM2-135M-Instruct: {qwen2}}}"
    ran = accelrepro("run", "--config", tiny, "only=story")
    assert ran.returncode == 0, ran.stderr
    (row,) = json.loads((tmp_path / "reports" / "summary.json").read_text())["rows"]
    assert row["status"] == "ok" and row["flags"][0]["code"] == "sample_data"
    assert "accelrepro run reports/summary.pdf" in (tmp_path / "reports" / "summary.md").read_text()
    assert package_files() == before
