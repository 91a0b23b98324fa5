"""Apptainer's images, made from Docker's."""

import os
import shutil
import tempfile
from pathlib import Path

from accelrepro.containers import engine
from accelrepro.containers.tools import run_logged
from accelrepro.errors import UserError


def require_apptainer() -> None:
    if not shutil.which("apptainer"):
        raise UserError(
            "there is no `apptainer` command. Install it or load its module, or change `container`."
        )


def make(file: Path, tag: str, from_docker: bool) -> None:
    """Convert an image in the local engine, or else fetch one from its registry."""
    source = f"docker-daemon://{_with_version(tag)}" if from_docker else f"docker://{tag}"
    with tempfile.TemporaryDirectory(dir=file.parent.absolute(), prefix="making-") as scratch:
        # The layers and their unpacked copy would otherwise fill a small home or /tmp.
        places = {"APPTAINER_CACHEDIR": scratch, "APPTAINER_TMPDIR": scratch}
        variables = {name: os.environ.get(name, place) for name, place in places.items()}
        if from_docker:
            variables["DOCKER_HOST"] = engine.address()
        partial = Path(scratch, file.name)
        run_logged(
            ["apptainer", "build", str(partial), source],
            file.with_name("apptainer.log"),
            f"Apptainer could not make an image from {source}",
            variables,
        )
        partial.replace(file)


def _with_version(tag: str) -> str:
    return tag if ":" in tag.rpartition("/")[2] else f"{tag}:latest"
