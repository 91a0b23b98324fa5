"""How training went: its curves, and what a classifier confuses."""

import base64
import io

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.image import imsave
from matplotlib.ticker import EngFormatter
from numpy.typing import ArrayLike

from accelrepro.analysis.summary import Row
from accelrepro.language import tr
from accelrepro.report.blocks import Figure
from accelrepro.report.figures import Figures, baseline_and_fastest, label, omitted
from accelrepro.report.figures.drawing import INK, LARGE, SMALL, WIDTH, Drawing, width_of
from accelrepro.report.figures.panels import Axis, Entry, Frame, add_key, side_by_side, span
from accelrepro.report.groups import Group

# Seaborn's palette for colour-blind readers.
_COLOURS = (
    "#0173b2", "#de8f05", "#029e73", "#d55e00", "#cc78bc", "#ca9161", "#fbafe4", "#949494",
    "#ece133", "#56b4e9",
)  # fmt: skip
_DASHES = ("", "4 1.8", "7 1.8 1.1 1.8", "1.1 1.8")
_MOST_NAMED_CLASSES = 12
_SHADES = "Blues"
_TOP = 16  # of a matrix, below its title


def curves(figures: Figures, group: Group) -> Figure:
    rows = [row for row in group.measured if row.curves]
    shown = baseline_and_fastest(rows, len(_COLOURS))
    is_of_images = group.first.task == "classify"
    seen = tr("Images seen") if is_of_images else tr("Tokens seen")
    titles = {
        "loss": tr("Training loss"),
        "eval_loss": tr("Held-out loss"),
        "learning_rate": tr("Learning rate"),
    }
    panels = side_by_side([_frame(shown, name, seen, titles[name]) for name in titles], height=72)
    drawing, key = panels[0].drawing, []
    for place, row in enumerate(shown):
        # Curves often coincide, so later ones are thinner and dashed.
        colour, dashes = _COLOURS[place % len(_COLOURS)], _DASHES[place % len(_DASHES)]
        width = 1.1 if place else 2.2
        key.append(Entry(label(group.label(row), 40), colour, width=width, dashes=dashes))
        for panel, name in zip(panels, titles, strict=True):
            points = row.curves[name]
            panel.line(points, colour, width, dashes)
            if len(points) < (20 if name == "eval_loss" else 2):
                for point in points:
                    drawing.marker(panel.at(*point), "o", 1.8, colour)
    add_key(drawing, key)
    caption = (
        tr("Loss per image, and the learning rate.")
        if is_of_images
        else tr("Loss per token, and the learning rate.")
    )
    svg = drawing.svg(figures.extra_fonts)
    return figures.save(svg, f"{group.first.name}-curves", caption, omitted(shown, rows))


def _frame(rows: list[Row], name: str, seen: str, title: str) -> Frame:
    amounts, values = zip(*(point for row in rows for point in row.curves[name]), strict=True)
    low, high = span(values, 0.05)
    y = Axis(0, 1.05 * high) if name == "learning_rate" else Axis(low, high)
    x = Axis(*span(amounts, 0.05), seen)
    return Frame(x.ticked(4, EngFormatter(sep="").format_eng), y.ticked(5), title)


def confusion(figures: Figures, group: Group) -> Figure:
    rows = group.measured
    names = [label(each.name, 18) for each in rows[0].classes]
    has_others = any(each.taken_for[-1] for row in rows for each in row.classes)
    answers = [*names, tr("other")] if has_others else names
    room = 3 if len(names) <= 5 else 2
    shown = (rows if len(group.experiments) == 1 else baseline_and_fastest(rows, room))[:room]

    is_named = len(names) <= _MOST_NAMED_CLASSES
    beside = width_of(*names) + 12 if is_named else 40  # for the names, or for the scale
    width = min(WIDTH / len(shown) - beside, 90 if len(names) <= 5 else 180)
    cell = width / len(answers)
    drawing = Drawing(28 + cell * len(names) + (0.65 * width_of(*answers) if is_named else 0))
    step = min(WIDTH / len(shown), max(width + beside + 20, 140))
    for place, row in enumerate(shown):
        left = WIDTH / 2 + (place - len(shown) / 2) * step + (step - width - beside) / 2
        left += beside - 4 if is_named else 0
        counts = [each.taken_for[: len(answers)] for each in row.classes]
        drawing.text((left + width / 2, 8), label(group.label(row)), size=LARGE)
        if is_named:
            _counted_cells(drawing, counts, left, cell, names, answers)
        else:
            _shaded_cells(drawing, counts, left, cell)
    return figures.save(
        drawing.svg(figures.extra_fonts),
        f"{group.first.name}-confusion",
        tr("Confusion after training: rows are true classes, columns are answers."),
        tr("“Other” is any of the model's other outputs.") if has_others else None,
        tr("There is room for {count} of {total:,}.", count=len(shown), total=len(rows))
        if len(shown) < len(rows)
        else None,
    )


def _counted_cells(
    drawing: Drawing,
    counts: list[list[int]],
    left: float,
    cell: float,
    names: list[str],
    answers: list[str],
) -> None:
    most, shades = max(1, *map(max, counts)), colormaps[_SHADES]
    size = round(SMALL * min(1, 0.9 * cell / width_of(str(most))), 1)
    for down, (name, line) in enumerate(zip(names, counts, strict=False)):
        y = _TOP + down * cell
        drawing.text((left - 3, y + cell / 2), name, "end")
        for across, count in enumerate(line):
            x = left + across * cell
            drawing.box((x, y), (x + cell, y + cell), to_hex(shades(count / most)))
            colour = "white" if count > most / 2 else INK
            drawing.text((x + cell / 2, y + cell / 2), str(count), size=size, colour=colour)
    for across, answer in enumerate(answers):
        at = left + (across + 0.6) * cell, _TOP + len(names) * cell + 5
        drawing.text(at, answer, "end", angle=40)


def _shaded_cells(drawing: Drawing, counts: list[list[int]], left: float, cell: float) -> None:
    right, bottom = left + len(counts[0]) * cell, _TOP + len(counts) * cell
    most = max(1, *map(max, counts))
    # Enlarged, or viewers would blur one cell into the next.
    pixels = max(1, 600 // len(counts))
    enlarged = np.kron(counts, np.ones((pixels, pixels)))
    drawing.picture((left, _TOP), (right, bottom), _shaded(enlarged, most))
    scale = np.linspace([most], [0], 64)
    drawing.picture((right + 5, _TOP), (right + 11, bottom), _shaded(scale, most))
    drawing.text((right + 14, _TOP + 3), f"{most:,}", "start")
    drawing.text((right + 14, bottom - 3), "0", "start")


def _shaded(values: ArrayLike, most: int) -> str:
    png = io.BytesIO()
    imsave(png, values, 0, most, _SHADES, "png", "upper")
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
