"""The kit's own lines on the terminal, among Snakemake's."""

import sys


def say(message: str) -> None:
    # Standard output belongs to Snakemake: `--dag` writes its graph there.
    print(f"accelrepro: {message}", file=sys.stderr, flush=True)
