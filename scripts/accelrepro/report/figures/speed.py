"""An experiment's speed-ups, and beside them what each cost in quality."""

import math

from accelrepro.analysis.statistics import Estimate
from accelrepro.analysis.summary import Row
from accelrepro.language import term, tr
from accelrepro.report import wording
from accelrepro.report.blocks import Figure
from accelrepro.report.figures import (
    FAINT,
    TONES,
    Figures,
    baseline_and_fastest,
    label,
    markers_for,
    omitted,
)
from accelrepro.report.figures.drawing import INK, LARGE, SMALL, width_of
from accelrepro.report.figures.panels import Axis, Entry, Frame, Panel, add_key, side_by_side, span
from accelrepro.report.groups import Group

_MOST_BARS = 24
_LEAST_SPAN = 0.1  # of the quality axis, as a share: rounding errors must not look like a cliff
_LOGARITHMIC_FROM = 12


def draw(figures: Figures, group: Group) -> Figure:
    compared = [row for row in group.measured if row.speedup.value is not None]
    shown = baseline_and_fastest(compared, _MOST_BARS)
    variants = dict.fromkeys(row.variant for row in shown)
    numbers = {variant: number for number, variant in enumerate(variants, 1)}
    markers = markers_for(row.machine for row in compared)
    points = _against_one_baseline(group, shown)

    # With one variant there is no speed-up to show, so it is the machines that are compared.
    over_own = len(variants) > 1
    ratios = [row.speedup if over_own or row is shown[0] else row.across_machines for row in shown]
    names = [f"{label(group.label(row), 36)}  {numbers[row.variant]}" for row in shown]
    title = tr("Speed-up over the baseline") if over_own else tr("Across machines")
    frames = [_frame_for_bars(ratios, names, title), _frame_for_points(group, points)]
    bars, scatter = side_by_side(frames, height=max(80, 12 * len(shown)))
    _bars(bars, shown, ratios)
    _scatter(scatter, group, points, numbers, markers)
    verdicts = dict.fromkeys(row.quality or "" for row in shown)
    key = [Entry(term(name), TONES[name]) for name in verdicts]
    key += [Entry(label(name), INK, mark) for name, mark in markers.items() if len(markers) > 1]
    add_key(bars.drawing, key)

    has_intervals = any(row.speedup.low is not None for row in shown)
    return figures.save(
        bars.drawing.svg(figures.extra_fonts),
        f"{group.first.name}-speedup",
        tr("Speed, and quality against speed, coloured by quality verdict."),
        tr("Lines are 95% intervals.")
        if has_intervals
        else tr("Too few repeats for intervals on speed."),
        tr(
            "On the right, only equal work, against the baseline on {machine}.",
            machine=group.first.machine,
        )
        if len(markers) > 1
        else None,
        omitted(shown, compared),
    )


def _against_one_baseline(group: Group, rows: list[Row]) -> list[tuple[Row, float]]:
    reference = group.measured[0].metrics["time_s"] or 0
    return [
        (row, reference / (row.metrics["time_s"] or 1))
        for row in rows
        if group.is_the_same_work(group.baseline_on(row.machine) or row)
        and row.metrics.get(group.first.quality_metric) is not None
    ]


def _frame_for_bars(ratios: list[Estimate], names: list[str], title: str) -> Frame:
    longest = max(1, *(ratio.high or ratio.value or 0 for ratio in ratios))
    spare = max(0, 4 - len(names)) / 2
    places = Axis(len(names) - 0.4 + spare, -0.6 - spare, has_grid=False)
    places.ticks.update(enumerate(names))
    return Frame(Axis(0, 1.28 * longest, title).ticked(5), places, right=14)


def _bars(panel: Panel, rows: list[Row], ratios: list[Estimate]) -> None:
    drawing = panel.drawing
    for place, (row, ratio) in enumerate(zip(rows, ratios, strict=True)):
        corners = panel.at(0, place - 0.31), panel.at(ratio.value or 0, place + 0.31)
        drawing.box(*corners, TONES[row.quality or ""])
    panel.line([(1, panel.y.start), (1, panel.y.end)], INK, 0.6, "0.6 1")
    for place, ratio in enumerate(ratios):
        if ratio.low is not None and ratio.high is not None:
            ends = [panel.at(ratio.low, place), panel.at(ratio.high, place)]
            drawing.line(ends, INK, 0.9)
            for x, y in ends:
                drawing.line([(x, y - 2.4), (x, y + 2.4)], INK, 0.9)
        text = wording.times(ratio.value) if ratio.value else tr("other work")
        x, y = panel.at(ratio.high or ratio.value or 0, place)
        drawing.box((x + 3, y - 4), (x + 5 + width_of(text) * LARGE / SMALL, y + 4), "white")
        drawing.text((x + 4, y), text, "start", LARGE)


def _chance(group: Group) -> float | None:
    is_accuracy = group.first.quality_metric == "accuracy"
    return group.measured[0].metrics.get("chance") if is_accuracy else None


def _interval(row: Row, metric: str) -> list[float]:
    ends = [row.metrics.get("accuracy_low"), row.metrics.get("accuracy_high")]
    return [end for end in ends if end is not None and metric == "accuracy"]


def _frame_for_points(group: Group, points: list[tuple[Row, float]]) -> Frame:
    metric, chance = group.first.quality_metric, _chance(group)
    values = [v for row, _ in points for v in (row.metrics[metric] or 0, *_interval(row, metric))]
    low, high = span([*values, *([chance] if chance else [])], 0.16)
    least = _LEAST_SPAN * abs(group.measured[0].metrics.get(metric) or 0)
    lacking = max(0, least - (high - low)) / 2
    quality = Axis(low - lacking, high + lacking, label(wording.heading(metric), 24))
    quality.ticked(5, "{:.0%}".format if chance else None)

    speeds = [speed for _, speed in points]
    if speeds and max(speeds) > _LOGARITHMIC_FROM * min(speeds) > 0:
        low, high = map(math.exp, span(map(math.log, speeds), 0.12))
        speed = Axis(low, high, tr("Speed"), is_logarithmic=True)
    else:
        low, high = span(speeds, 0.12)
        speed = Axis(min(low, 0.8), max(high, 1.2), tr("Speed"))
    right = 8 + (width_of(term("chance")) if chance else 0)
    return Frame(speed.ticked(6, "{:g}×".format), quality, right=right)


def _scatter(
    panel: Panel,
    group: Group,
    points: list[tuple[Row, float]],
    numbers: dict[str, int],
    markers: dict[str, str],
) -> None:
    metric, drawing = group.first.quality_metric, panel.drawing
    if chance := _chance(group):
        panel.line([(panel.x.start, chance), (panel.x.end, chance)], FAINT, 0.7, "2.6 1.1")
        x, y = panel.at(panel.x.end, chance)
        drawing.text((x + 2, y), term("chance"), "start", colour=FAINT)
    for row, speed in points:
        if ends := _interval(row, metric):
            panel.line([(speed, end) for end in ends], TONES[row.quality or ""], 0.8)
    # Each number is drawn with its marker, so that one which is hidden hides whole.
    for row, speed in points:
        at = panel.at(speed, row.metrics[metric] or 0)
        drawing.marker(at, markers[row.machine], 4.8, TONES[row.quality or ""], "white")
        drawing.text(at, str(numbers[row.variant]), size=5.5, colour="white")
