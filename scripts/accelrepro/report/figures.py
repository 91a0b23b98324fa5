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
_MOST_NAMED_CLASSES = 12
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
        unit = "image" if experiment.task == "classify" else "token"
        for axes, (name, title) in zip(canvas.subplots(1, 3), _CURVES.items(), strict=True):
            # Curves often coincide, so later ones are thinner and dashed.
            lines = [
                axes.plot(
                    *zip(*row.curves[name], strict=True),
                    color=colour,
                    marker="o" if name == "eval_loss" and len(row.curves[name]) < 20 else "",
                    markersize=3,
                    linewidth=1.1 if place else 2.2,
                    linestyle=["-", "--", "-.", ":"][place % 4],
                )[0]
                for place, (row, colour) in enumerate(zip(shown, colours, strict=True))
            ]
            axes.set(title=title, xlabel=f"{unit.capitalize()}s seen")
            if name == "learning_rate":
                axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
            axes.xaxis.set_major_locator(MaxNLocator(4))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        labels = [_label(row) for row in shown]
        canvas.legend(lines, labels, loc="outside lower center", ncols=5, frameon=False)
        caption = f"Loss per {unit}, and the learning rate.{_omitted(shown, rows)}"
        return self._save(canvas, experiment, "curves", caption)

    def confusion(self, experiment: Experiment, rows: list[Row]) -> Figure:
        names = [each.name for each in rows[0].classes]
        has_others = any(each.taken_for[-1] for row in rows for each in row.classes)
        columns = [*names, "other"] if has_others else names
        is_small = len(names) <= _MOST_NAMED_CLASSES
        shown = rows[: 3 if len(names) <= 5 else 2]
        canvas = Canvas((_WIDTH_INCHES, 1.9 if len(names) <= 5 else 3.0), layout="compressed")
        for axes, row in zip(canvas.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
            seaborn.heatmap(
                [each.taken_for[: len(columns)] for each in row.classes],
                ax=axes,
                cmap="Blues",
                vmin=0,
                square=True,
                annot=is_small,
                fmt="d",
                cbar=not is_small,
                rasterized=not is_small,
                xticklabels=is_small and [_shortened(name, 18) for name in columns],
                yticklabels=is_small and [_shortened(name, 18) for name in names],
            )
            axes.set_title(_label(row))
            axes.tick_params(pad=0, labelsize=6.5)
            axes.tick_params(axis="y", labelrotation=0)
            axes.set_xticks(axes.get_xticks(), axes.get_xticklabels(), rotation=25, ha="right")
        other = " “Other” is any of the model's other outputs." if has_others else ""
        caption = f"Confusion after training: rows are true classes, columns are answers.{other}"
        return self._save(canvas, experiment, "confusion", caption)

    def _save(self, canvas: Canvas, experiment: Experiment, kind: str, caption: str) -> Figure:
        self._count += 1
        name = f"{self._count:02}-{layout.slug(experiment.name)}-{kind}.svg"
        canvas.savefig(self._folder / name, dpi=200, metadata={"Date": None, "Creator": None})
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
    return _shortened(row.variant, _LONGEST_LABEL)


def _shortened(name: str, length: int) -> str:
    return name if len(name) <= length else f"{name[: length // 2]}…{name[1 - length // 2 :]}"
