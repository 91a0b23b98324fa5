"""The short table with which the workflow ends on the terminal."""

from typing import Any

from tabulate import tabulate

from accelrepro.report import wording


def overview(summary: dict[str, Any]) -> str:
    recommended = {(e["study"], e["name"], e["recommended"]) for e in summary["experiments"]}
    lines = []
    for row in summary["rows"]:
        is_recommended = (row["study"], row["experiment"], row["variant"]) in recommended
        remarks = ["recommended"] * is_recommended + [flag["code"] for flag in row["flags"]]
        lines.append(
            [
                f"{row['experiment']}/{row['variant']}",
                wording.seconds(row["metrics"]["time_s"]),
                wording.times(row["speedup"]["value"]),
                row["quality"] or wording.words(row["status"]),
                ", ".join(remarks),
            ]
        )
    return tabulate(
        lines,
        headers=["variant", "time", "speed-up", "quality", ""],
        colalign=["left", "right", "right", "left", "left"],
        disable_numparse=True,
    )
