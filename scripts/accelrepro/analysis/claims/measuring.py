"""Our own figure for what a claim is about, and which way a comparison points."""

import math
from dataclasses import dataclass

import numpy as np

from accelrepro.analysis import accuracy
from accelrepro.analysis.claims.comparison import default_tolerance, needs_same_hardware
from accelrepro.analysis.referee import on_same_hardware
from accelrepro.analysis.results import Results
from accelrepro.analysis.statistics import (
    Estimate,
    paired_proportions,
    ratio_of_sums,
    side_of_one,
    speedup,
)
from accelrepro.analysis.summary import Row
from accelrepro.plan.claims import PlannedClaim
from accelrepro.plan.metrics import OF_A_CLASS, SPEEDUPS


@dataclass(frozen=True)
class Ran:
    row: Row
    results: Results


@dataclass(frozen=True)
class Measured:
    estimate: Estimate
    direction: int = 0  # 1: above no change; -1: below; 0: not to be told from it


def measure(claim: PlannedClaim, of: Ran, over: Ran | None) -> Measured | None:
    """Return None if the runs give no such figure."""
    assert claim.metric and claim.kind
    if over is None:
        value = _figure(claim, of.row)
        return None if value is None else Measured(Estimate(value=value))
    if needs_same_hardware(claim.kind) and not on_same_hardware(of.results, over.results):
        return None
    if claim.metric in SPEEDUPS:
        ratio = speedup(over.row.times_s, of.row.times_s)
        is_ratio = claim.metric == "speedup"
        return Measured(ratio if is_ratio else _percent_saved(ratio), side_of_one(ratio))
    ours, theirs = _figure(claim, of.row), _figure(claim, over.row)
    if ours is None or theirs is None:
        return None
    repeats = [each.results.values(claim.metric) for each in (of, over)]
    if claim.kind in ("time", "rate") and min([*repeats[0], *repeats[1]], default=0) > 0:
        ratio = speedup(*repeats)
        return Measured(ratio, side_of_one(ratio))
    change = _paired_change(claim.metric, of.results, over.results)
    if change.low is None or change.high is None:
        margin = default_tolerance(claim.kind, theirs)
        change = Estimate(low=ours - theirs - margin, high=ours - theirs + margin)
    direction = ((change.low or 0) > 0) - ((change.high or 0) < 0)
    return Measured(Estimate(value=ours / theirs if theirs else None), direction)


def _figure(claim: PlannedClaim, row: Row) -> float | None:
    if claim.metric in OF_A_CLASS and row.classes:
        classes = [each for each in row.classes if claim.of_class in (None, each.name)]
        errors = [
            each.errors if claim.metric == "errors" else each.errors_before for each in classes
        ]
        return sum(errors) if errors else None
    value = row.metrics.get(claim.metric or "")
    return value if value is not None and math.isfinite(value) else None


def _percent_saved(ratio: Estimate) -> Estimate:
    known = ratio.model_dump(exclude_none=True)
    return Estimate(**{name: 100 * (1 - 1 / each) for name, each in known.items()})


def _paired_change(metric: str, of: Results, over: Results) -> Estimate:
    """Return the rise over the same items, where the two were scored on the same."""
    if metric == "accuracy" and of.predictions:
        answers = [[item["answer"] for item in each.predictions] for each in (of, over)]
        if answers[0] == answers[1]:
            pairs = zip(of.predictions, over.predictions, strict=True)
            moves = [accuracy.is_right(ours) - accuracy.is_right(theirs) for ours, theirs in pairs]
            return paired_proportions(moves.count(1), moves.count(-1), len(moves))
    ours, theirs = of.first.samples, over.first.samples
    counts = ours.get("target_counts")
    if metric in ("eval_loss", "perplexity") and counts and counts == theirs.get("target_counts"):
        return ratio_of_sums(np.subtract(ours["loss_sums"], theirs["loss_sums"]), counts)
    return Estimate()
