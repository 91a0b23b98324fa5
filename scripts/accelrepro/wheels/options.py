"""The options of `accelrepro wheels`."""

import argparse
from pathlib import Path


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="where to gather them")
    parser.add_argument(
        "--accelerator",
        default="cuda",
        help="whose list in envs/ the worker gets (default: cuda, which is the fullest)",
    )
    parser.add_argument(
        "--machine",
        choices=["x86_64", "aarch64"],
        default="x86_64",
        help="that machine's processor, as `uname -m` prints it (default: x86_64)",
    )
    parser.add_argument(
        "--python", default="3.10", metavar="3.N", help="the vendor's Python (default: 3.10)"
    )
    parser.add_argument(
        "--host-python", default="3.11", metavar="3.N", help="Snakemake's Python (default: 3.11)"
    )
    parser.add_argument(
        "--interpreter",
        metavar="conda-forge|ARCHIVE",
        help="carry Snakemake's Python too: fetched by micromamba, or a relocatable one's tar file",
    )
