"""The frame of a chart: axes with round ticks, panels side by side, and a key below them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from matplotlib.ticker import LogLocator, MaxNLocator

from accelrepro.report.figures.drawing import LARGE, WIDTH, Drawing, Point, width_of

GRID = "#e6e8eb"
_SPINE = "#cccccc"
_LINE = 11  # of text
_GAP = 5
_SWATCH = 14


def round_ticks(at_most: int) -> MaxNLocator:
    return MaxNLocator(at_most, steps=[1, 2, 5, 10])


def span(values: Iterable[float], margin: float) -> tuple[float, float]:
    """Return limits that hold the values, with a share of their range to spare at each end."""
    known = list(values) or [1]
    low, high = min(known), max(known)
    spare = margin * (high - low if not math.isclose(low, high) else abs(high) or 1)
    return low - spare, high + spare


@dataclass
class Axis:
    start: float  # at the left, or the bottom
    end: float
    title: str = ""
    ticks: dict[float, str] = field(default_factory=dict)
    is_logarithmic: bool = False
    has_grid: bool = True

    def ticked(self, at_most: int, show: Callable[[float], str] | None = None) -> "Axis":
        locator = LogLocator(subs=(1, 3)) if self.is_logarithmic else round_ticks(at_most)
        if self.is_logarithmic and self.end > 1000 * self.start:
            locator = LogLocator(numticks=at_most)
        offered = [float(each) + 0.0 for each in locator.tick_values(self.start, self.end)]
        show = show or _plainly(offered)
        self.ticks = {each: show(each) for each in offered if self.start <= each <= self.end}
        return self

    def share(self, value: float) -> float:
        if self.is_logarithmic:
            return math.log(value / self.start) / math.log(self.end / self.start)
        return (value - self.start) / (self.end - self.start)


def _plainly(ticks: Sequence[float]) -> Callable[[float], str]:
    """All with the same decimals, or if that would be long, with exponents."""
    decimals = max(0, -math.floor(math.log10(ticks[1] - ticks[0]) + 1e-6))
    form = f",.{decimals}f" if 1e-3 <= max(map(abs, ticks)) < 1e6 else ".4g"
    return lambda value: format(value, form).replace("e-0", "e-").replace("-", "−")


class Frame(NamedTuple):
    x: Axis
    y: Axis
    title: str = ""
    right: float = 8  # room for what overhangs

    @property
    def left(self) -> float:
        return width_of(*self.y.ticks.values()) + 2 * _GAP + _LINE * bool(self.y.title)


@dataclass
class Panel:
    drawing: Drawing
    x: Axis
    y: Axis
    left: float
    right: float
    top: float
    bottom: float

    def at(self, x: float, y: float) -> Point:
        return (
            self.left + self.x.share(x) * (self.right - self.left),
            self.bottom + self.y.share(y) * (self.top - self.bottom),
        )

    def line(self, points: Iterable[Point], colour: str, width: float, dashes: str = "") -> None:
        self.drawing.line((self.at(x, y) for x, y in points), colour, width, dashes)

    def draw_axes(self) -> None:
        drawing, x, y = self.drawing, self.x, self.y
        for value, text in x.ticks.items():
            self.line([(value, y.start), (value, y.end)], GRID, 0.8)
            drawing.text((self.at(value, y.start)[0], self.bottom + 8), text)
        for value, text in y.ticks.items():
            if y.has_grid:
                self.line([(x.start, value), (x.end, value)], GRID, 0.8)
            drawing.text((self.left - _GAP, self.at(x.start, value)[1]), text, "end")
        self.line([(x.start, y.end), (x.start, y.start), (x.end, y.start)], _SPINE, 1)
        drawing.text(((self.left + self.right) / 2, self.bottom + 8 + _LINE), x.title, size=LARGE)
        if y.title:
            beside = self.left - width_of(*y.ticks.values()) - _GAP - 8
            drawing.text((beside, (self.top + self.bottom) / 2), y.title, size=LARGE, angle=90)


def side_by_side(frames: Sequence[Frame], height: float) -> list[Panel]:
    """Start a drawing with panels of one size, in the room that their labels leave."""
    top = _GAP + _LINE * any(frame.title for frame in frames)
    drawing = Drawing(top + height + 2 * _LINE + _GAP)
    room = WIDTH - sum(frame.left + frame.right for frame in frames)
    width = max(room / len(frames), _SWATCH)
    panels, edge = [], 0.0
    for frame in frames:
        left = edge + frame.left
        panels.append(Panel(drawing, frame.x, frame.y, left, left + width, top, top + height))
        panels[-1].draw_axes()
        if frame.title:
            drawing.text((left + width / 2, top - 8), frame.title, size=LARGE)
        edge = left + width + frame.right
    return panels


class Entry(NamedTuple):
    """In a key: a line of that width and dashes, or else a marker, or else a patch."""

    text: str
    colour: str
    marker: str = ""
    width: float = 0
    dashes: str = ""


def add_key(drawing: Drawing, entries: Sequence[Entry]) -> None:
    """Centre it below the drawing, on as many lines as it needs."""
    step = _SWATCH + width_of(*(entry.text for entry in entries)) + 4 * _GAP
    lines = math.ceil(len(entries) / max(1, WIDTH // step))
    columns = math.ceil(len(entries) / lines)
    for place, entry in enumerate(entries):
        line, column = divmod(place, columns)
        left = (WIDTH - columns * step) / 2 + column * step + _GAP
        right, y = left + _SWATCH, drawing.height + (line + 0.6) * _LINE
        if entry.width:
            drawing.line([(left, y), (right, y)], entry.colour, entry.width, entry.dashes)
        elif entry.marker:
            drawing.marker(((left + right) / 2, y), entry.marker, 2.6, "none", entry.colour)
        else:
            drawing.box((left, y - 2.4), (right, y + 2.4), entry.colour)
        drawing.text((right + _GAP, y), entry.text, "start")
    drawing.height += lines * _LINE + _GAP
