"""The report's charts, as SVG files that are the same for the same numbers."""

from pathlib import Path
from typing import Any

import matplotlib
import seaborn
from matplotlib.figure import Figure as Canvas
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from accelrepro import layout
from accelrepro.analysis.summary import Experiment, Row
from accelrepro.report import wording
from accelrepro.report.blocks import Figure

VERDICT_COLOURS = {
    "baseline": "#6b7785",
    "held": "#1b7f5c",
    "degraded": "#c0442e",
    "inconclusive": "#b98514",
}
_WIDTH_INCHES = 6.7
_MOST_BARS = 24
_MOST_CURVES = 10
_LONGEST_LABEL = 32
_CURVES = {"loss": "Training loss", "eval_loss": "Held-out loss", "learning_rate": "Learning rate"}


class Figures:
    def __init__(self, folder: Path, extra_fonts: list[str]) -> None:
        self._folder = folder
        self._count = 0
        folder.mkdir(parents=True, exist_ok=True)
        style = {
            "svg.hashsalt": "accelrepro",
            "text.parse_math": False,  # a `$` in a variant's name is a dollar
            "font.family": ["DejaVu Sans", *extra_fonts],
            "axes.spines.top": False,
            "axes.spines.right": False,
            "grid.color": "#e6e8eb",
        }
        seaborn.set_theme("paper", "whitegrid", font_scale=0.82, rc=style)
        matplotlib.use("svg")

    def speedups(self, experiment: Experiment, rows: list[Row]) -> Figure:
        compared = [row for row in rows if row.speedup.value is not None]
        shown = _baseline_and_fastest(compared, _MOST_BARS)
        canvas = Canvas((_WIDTH_INCHES, 0.62 + 0.21 * len(shown)), layout="constrained")
        axes = canvas.subplots()
        for place, row in enumerate(shown):
            value, low, high = row.speedup.value or 0, row.speedup.low, row.speedup.high
            axes.barh(place, value, height=0.62, color=VERDICT_COLOURS[row.quality or ""])
            if low is not None and high is not None:
                axes.plot([low, high], [place] * 2, color="#1c2330", marker="|", linewidth=0.9)
            axes.annotate(
                wording.times(value),
                (high or value, place),
                (4, 0),
                textcoords="offset points",
                va="center",
                bbox={"color": "white", "pad": 0.5},
            )
        axes.axvline(1, color="#1c2330", linewidth=0.6, linestyle=":")
        axes.set_yticks(range(len(shown)), [_label(row) for row in shown])
        axes.invert_yaxis()
        axes.grid(axis="y", visible=False)
        axes.margins(x=0.1)
        axes.set_xlabel("Speed-up over the baseline")
        present = {row.quality for row in shown}
        key = [Patch(color=c, label=name) for name, c in VERDICT_COLOURS.items() if name in present]
        canvas.legend(handles=key, loc="outside right upper", frameon=False)
        has_intervals = any(row.speedup.low is not None for row in shown)
        certainty = (
            "Lines are 95% intervals." if has_intervals else "Too few repeats for intervals."
        )
        caption = f"Speed-up, coloured by quality verdict. {certainty}{_omitted(shown, compared)}"
        return self._save(canvas, experiment, "speedup", caption)

    def curves(self, experiment: Experiment, rows: list[Row]) -> Figure:
        shown = _baseline_and_fastest(rows, _MOST_CURVES)
        canvas = Canvas((_WIDTH_INCHES, 2.2), layout="constrained")
        colours = seaborn.color_palette("colorblind", len(shown))
        lines: list[Any] = []
        for axes, (name, title) in zip(canvas.subplots(1, 3), _CURVES.items(), strict=True):
            # Curves often coincide, so later ones are thinner and dashed.
            lines = [
                axes.plot(
                    *zip(*row.curves[name], strict=True),
                    color=colour,
                    linewidth=1.1 if place else 2.2,
                    linestyle=["-", "--", "-.", ":"][place % 4],
                )[0]
                for place, (row, colour) in enumerate(zip(shown, colours, strict=True))
            ]
            axes.set(title=title, xlabel="Tokens seen")
            axes.xaxis.set_major_locator(MaxNLocator(4))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        labels = [_label(row) for row in shown]
        canvas.legend(lines, labels, loc="outside lower center", ncols=5, frameon=False)
        caption = f"Loss per real token, and the learning rate.{_omitted(shown, rows)}"
        return self._save(canvas, experiment, "curves", caption)

    def _save(self, canvas: Canvas, experiment: Experiment, kind: str, caption: str) -> Figure:
        self._count += 1
        name = f"{self._count:02}-{layout.slug(experiment.name)}-{kind}.svg"
        canvas.savefig(self._folder / name, metadata={"Date": None, "Creator": None})
        return Figure(f"{self._folder.name}/{name}", f"Figure {self._count}. {caption}")


def _baseline_and_fastest(rows: list[Row], count: int) -> list[Row]:
    by_speed = sorted(rows[1:], key=lambda row: row.metrics["time_s"] or 0)
    chosen = {row.variant for row in (rows[0], *by_speed[: count - 1])}
    return [row for row in rows if row.variant in chosen]


def _omitted(shown: list[Row], rows: list[Row]) -> str:
    if len(shown) == len(rows):
        return ""
    return f" The baseline and the {len(shown) - 1} fastest of {len(rows) - 1:,} variants."


def _label(row: Row) -> str:
    name = row.variant
    return name if len(name) <= _LONGEST_LABEL else f"{name[:15]}…{name[-16:]}"
