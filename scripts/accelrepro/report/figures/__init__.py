"""The report's charts, as SVG files that are the same for the same numbers."""

from collections.abc import Iterable
from itertools import cycle
from pathlib import Path

from accelrepro import layout
from accelrepro.analysis.summary import Row
from accelrepro.language import sentences, tr
from accelrepro.report.blocks import Figure
from accelrepro.report.figures.drawing import MARKERS
from accelrepro.report.markup import one_line

FAINT = "#6b7785"
TONES = {
    "baseline": FAINT,
    "held": "#1b7f5c",
    "degraded": "#c0442e",
    "inconclusive": "#a9770c",
    "reproduced": "#1b7f5c",
    "differs": "#c0442e",
    "not_comparable": "#3d6f9e",
    "not_run": FAINT,
    "unsupported": FAINT,
    "skipped": FAINT,
}


class Figures:
    def __init__(self, folder: Path, extra_fonts: list[str]) -> None:
        self._folder, self.extra_fonts = folder, extra_fonts
        self._count = 0
        folder.mkdir(parents=True, exist_ok=True)

    def save(self, svg: str, name: str, *caption: str | None) -> Figure:
        self._count += 1
        file = f"{self._count:02}-{layout.slug(name)}.svg"
        (self._folder / file).write_bytes(svg.encode())
        numbered = tr("Figure {number}. {caption}", number=self._count, caption=sentences(caption))
        return Figure(f"{self._folder.name}/{file}", numbered)


def label(name: str, length: int = 32) -> str:
    name = one_line(name)
    return name if len(name) <= length else f"{name[: length // 2]}…{name[1 - length // 2 :]}"


def markers_for(machines: Iterable[str]) -> dict[str, str]:
    return dict(zip(dict.fromkeys(machines), cycle(MARKERS)))


def baseline_and_fastest(rows: list[Row], at_most: int) -> list[Row]:
    """Choose what there is room to draw: the same number of variants from each machine."""
    machines = dict.fromkeys(row.machine for row in rows)
    chosen = set()
    for machine in machines:
        first, *others = (row for row in rows if row.machine == machine)
        others.sort(key=lambda row: row.metrics["time_s"] or 0)
        chosen |= {id(row) for row in [first, *others][: max(1, at_most // len(machines))]}
    order = {name: place for place, name in enumerate(dict.fromkeys(r.variant for r in rows))}
    return sorted((row for row in rows if id(row) in chosen), key=lambda row: order[row.variant])


def omitted(shown: list[Row], rows: list[Row]) -> str | None:
    if len(shown) == len(rows):
        return None
    return tr(
        "The baseline and the fastest are shown: {count} of {total:,}.",
        count=len(shown),
        total=len(rows),
    )
