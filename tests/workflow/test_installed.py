"""The wheel, in an environment of its own and an empty folder."""

import json
import os
import subprocess

from support.installing import install_wheel


def test_init_then_run(tmp_path_factory, tmp_path, qwen2):
    installed = install_wheel(tmp_path_factory.mktemp("installed"))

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
    assert row["status"] == "ok" and "sample_data" in [flag["code"] for flag in row["flags"]]
    assert "accelrepro run reports/summary.pdf" in (tmp_path / "reports" / "summary.md").read_text()
    assert package_files() == before
