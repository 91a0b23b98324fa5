"""Tests of real platforms skip where a tool is lacking, unless they are required, as in CI."""

import os
import shutil
import subprocess

import pytest


def need(*tools, root=False):
    lacking = [tool for tool in tools if not shutil.which(tool)]
    if root and os.geteuid() != 0:
        lacking.append("root")
    if lacking:
        give_up(f"needs {', '.join(lacking)}")


def with_own_mounts(script):
    """Return a prefix that runs a shell script, with the command as `$@`, in a namespace."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        give_up("this user may not make a mount namespace")
    return [*unshare, "sh", "-c", script, "sh"]


def give_up(reason):
    if os.environ.get("ACCELREPRO_TEST_PLATFORMS") == "required":
        pytest.fail(f"{reason}, and ACCELREPRO_TEST_PLATFORMS=required", pytrace=False)
    pytest.skip(reason)
