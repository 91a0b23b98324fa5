"""The `accelrepro` command."""

import argparse
import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn

from accelrepro import __version__, layout
from accelrepro.errors import UserError, plain_errors

_STARTER = layout.STUDIES / "starter"


def run(arguments: list[str]) -> NoReturn:
    """Become Snakemake, so that signals and the exit status are its own."""
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(layout.SHIPPED / "Snakefile")]
    # Named outright, as Snakemake would prefer any folder called `default` in the working one.
    profile = ["--workflow-profile", str(layout.SHIPPED / "profiles" / "default")]
    environment = os.environ | layout.python_environment()
    os.execve(sys.executable, [*command, *profile, *arguments], environment)


def init() -> None:
    copies = {
        Path("config.yaml"): layout.SHIPPED / "config.yaml",
        Path("my-study.yaml"): _STARTER / "my-study.yaml",
        Path("data/questions.csv"): layout.SAMPLE_DATA / "questions.csv",
        Path("data/story.txt"): layout.SAMPLE_DATA / "story.txt",
    }
    if existing := [str(path) for path in copies if path.exists()]:
        raise UserError(f"init would overwrite {', '.join(existing)}. Run it in an empty folder.")
    Path("data").mkdir(exist_ok=True)
    for path, original in copies.items():
        shutil.copyfile(original, path)
        print(f"wrote {path}")
    config = Path("config.yaml")
    config.write_bytes(config.read_bytes() + b"\nstudies: [my-study.yaml]\n")
    print("Next: accelrepro run")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="accelrepro",
        description="Run performance studies, and report what was measured and how sure it is.",
    )
    parser.add_argument("--version", action="version", version=f"accelrepro {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser(
        "run",
        help="build reports/summary.pdf in this folder; any further arguments are Snakemake's",
    )
    commands.add_parser("init", help="write a commented config.yaml and a study to start from")
    if sys.argv[1:2] == ["run"]:
        run(sys.argv[2:])
    parser.parse_args()
    with plain_errors():
        init()


if __name__ == "__main__":
    main()
