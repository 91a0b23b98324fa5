"""Lines, shapes and text, written straight to SVG, in points from the top left.

Matplotlib takes a fifth of a second over even a small chart, and a large study has hundreds.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from xml.sax.saxutils import escape, quoteattr

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font, LoadFlags

from accelrepro.report.markup import one_line

INK = "#1c2330"
FONT = "DejaVu Sans"
SMALL, LARGE = 6.9, 7.5  # type sizes
WIDTH = 482

Point = tuple[float, float]

# Matplotlib's names for regular polygons: the number of corners, and the turn of the first.
_POLYGONS = {"s": (4, 0.5), "D": (4, 0), "p": (5, 0), "h": (6, 0), "H": (6, 0.5), "8": (8, 0.5)}
MARKERS = ("o", *_POLYGONS)  # each has room for a number


class Drawing:
    def __init__(self, height: float) -> None:
        self.height = height
        self._elements: list[str] = []

    def line(self, points: Iterable[Point], colour: str, width: float, dashes: str = "") -> None:
        dashed = f' stroke-dasharray="{dashes}"' if dashes else ""
        stroke = f'stroke="{colour}" stroke-width="{width}" stroke-linejoin="round"{dashed}'
        self._elements.append(f'<polyline points="{_listed(points)}" fill="none" {stroke}/>')

    def box(self, corner: Point, opposite: Point, colour: str) -> None:
        (left, top), (right, bottom) = corner, opposite
        corners = [corner, (right, top), opposite, (left, bottom)]
        self._elements.append(f'<polygon points="{_listed(corners)}" fill="{colour}"/>')

    def marker(self, at: Point, shape: str, radius: float, fill: str, edge: str = "none") -> None:
        (x, y), paint = at, f'fill="{fill}" stroke="{edge}" stroke-width="0.8"'
        if shape == "o":
            self._elements.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" {paint}/>')
            return
        count, turn = _POLYGONS[shape]
        reach = radius / math.sqrt(math.cos(math.pi / count))  # to look as large as the circle
        angles = (math.tau * (corner + turn) / count for corner in range(count))
        corners = ((x + reach * math.sin(each), y - reach * math.cos(each)) for each in angles)
        self._elements.append(f'<polygon points="{_listed(corners)}" {paint}/>')

    def text(
        self,
        at: Point,
        text: str,
        anchor: str = "middle",
        size: float = SMALL,
        colour: str = INK,
        angle: float = 0,
    ) -> None:
        """`at` is at half the height of a digit, and at the text's `start`, `middle` or `end`."""
        x, y = at
        turned = f' transform="rotate({-angle} {x:.1f} {y:.1f})"' if angle else ""
        place = f'x="{x:.1f}" y="{y + 0.36 * size:.1f}" text-anchor="{anchor}"{turned}'
        content = escape(one_line(text))
        self._elements.append(f'<text {place} font-size="{size}" fill="{colour}">{content}</text>')

    def picture(self, corner: Point, opposite: Point, address: str) -> None:
        (left, top), (right, bottom) = corner, opposite
        self._elements.append(
            f'<image x="{left:.1f}" y="{top:.1f}" width="{right - left:.1f}" '
            f'height="{bottom - top:.1f}" preserveAspectRatio="none" href="{address}"/>'
        )

    def svg(self, extra_fonts: Sequence[str]) -> str:
        fonts = ", ".join([*(f"'{name}'" for name in (FONT, *extra_fonts)), "sans-serif"])
        height = math.ceil(self.height)
        opening = (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}pt" height="{height}pt" '
            f'viewBox="0 0 {WIDTH} {height}" font-family={quoteattr(fonts)} xml:space="preserve">'
        )
        paper = '<rect width="100%" height="100%" fill="white"/>'
        return "\n".join([opening, paper, *self._elements, "</svg>\n"])


def width_of(*texts: str) -> float:
    """Return the width of the widest, in small type."""
    return SMALL * max((sum(map(_advance, text)) for text in texts), default=0)


@cache
def _advance(character: str) -> float:
    """In ems. What the font lacks is most often Chinese, which is one em wide."""
    font = _font()
    if not font.get_char_index(ord(character)):
        return 1
    glyph = font.load_char(ord(character), LoadFlags.NO_HINTING)
    return glyph.linearHoriAdvance / 65536 / 100


@cache
def _font() -> FT2Font:
    font = FT2Font(font_manager.findfont(FONT))
    font.set_size(100, 72)
    return font


def _listed(points: Iterable[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
