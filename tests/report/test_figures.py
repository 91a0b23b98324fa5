"""The charts are read back as a reader would: a mark's value comes from the ticks beside it."""

import base64
import io
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from accelrepro.analysis.summary import ClassErrors
from accelrepro.report.figures import TONES, Figures, speed
from accelrepro.report.figures.training import confusion, curves
from accelrepro.report.groups import groups_of
from support.made_up import summary_of, training


class Chart:
    def __init__(self, draw, summary, folder):
        figure = draw(Figures(folder / "figures", []), groups_of(summary)[0])
        self.caption, self.root = figure.caption, ElementTree.parse(folder / figure.path).getroot()
        self.texts = [(each.text or "", each) for each in self.all("text")]

    def all(self, tag, **attributes):
        found = self.root.findall(f"{{*}}{tag}")
        return [each for each in found if attributes.items() <= each.attrib.items()]

    def place_of(self, text, coordinate):
        return float(next(each for said, each in self.texts if said == text).get(coordinate))


def corners(element):
    return np.array([point.split(",") for point in element.get("points").split()], float)


def test_bars_and_points_stand_where_their_ticks_say(project, tmp_path):
    ladder = {"plain": training((30.0,)), "fast": training((1.0,), loss=5.0)}
    chart = Chart(speed.draw, summary_of(project, "pretrain", ladder), tmp_path)
    bar = corners(chart.all("polygon", fill=TONES["degraded"])[0])
    ends = [chart.place_of("0", "x"), chart.place_of("30", "x")]
    assert [bar[:, 0].min(), bar[:, 0].max()] == pytest.approx(ends)

    plain, fast = chart.all("circle")
    assert float(plain.get("cx")) == pytest.approx(chart.place_of("1×", "x"))
    assert float(fast.get("cx")) == pytest.approx(chart.place_of("30×", "x"))
    one, three, ten, thirty = (chart.place_of(f"{each}×", "x") for each in (1, 3, 10, 30))
    assert three - one == pytest.approx(thirty - ten, abs=0.2)  # so it is logarithmic
    rise = float(plain.get("cy")) - float(fast.get("cy"))
    assert 0 < rise == pytest.approx(chart.place_of("4.0", "y") - chart.place_of("5.0", "y"), 0.01)


def test_a_large_sweep_is_cut_to_the_baseline_and_the_fastest(project, tmp_path):
    ladder = {f"v{number}": training((100.0 - number,)) for number in range(40)}
    summary = summary_of(project, "pretrain", ladder)
    for draw, count in ((speed.draw, 24), (curves, 10)):
        chart = Chart(draw, summary, tmp_path)
        named = [text.split()[0] for text, _ in chart.texts if text.startswith("v")]
        assert named == ["v0", *list(ladder)[1 - count :]]
        assert f"are shown: {count} of 40" in chart.caption


@pytest.mark.parametrize("values", [[0.0], [0.0, 0.0], [2e-5, 2e-5], [1e-9, 3e12], [7, 7 + 1e-15]])
def test_a_flat_or_wild_curve_stays_within_its_chart(project, tmp_path, values):
    summary = summary_of(project, "pretrain", {"plain": training()})
    summary.rows[0].curves = {name: list(enumerate(values)) for name in summary.rows[0].curves}
    chart = Chart(curves, summary, tmp_path)
    points = np.vstack([corners(line) for line in chart.all("polyline")])
    size = [float(each) for each in chart.root.get("viewBox").split()[2:]]
    assert (points >= 0).all() and (points <= size).all()


def classifier(project, count):
    """It is always right, but that it takes two of the first class for the second."""
    summary = summary_of(project, "pretrain", {"plain": training()})
    matrix = 9 * np.eye(count, count + 1, dtype=int)
    matrix[0, :2] = 7, 2
    summary.rows[0].classes = [
        ClassErrors(name=f"class {n}", taken_for=line) for n, line in enumerate(matrix.tolist())
    ]
    return summary


def test_confusion_has_a_row_for_each_true_class(project, tmp_path):
    few = Chart(confusion, classifier(project, 3), tmp_path)
    assert few.place_of("2", "y") == few.place_of("class 0", "y")
    assert few.place_of("2", "x") == few.place_of("9", "x")

    matrix, _ = Chart(confusion, classifier(project, 20), tmp_path).all("image")
    png = Image.open(io.BytesIO(base64.b64decode(matrix.get("href").partition(",")[2])))
    light = np.array(png.convert("L").resize((20, 20), Image.Resampling.NEAREST))
    assert light[1, 1] < light[0, 0] < light[0, 1] < light[1, 0] == light.max()
