"""Did a variant keep the baseline's quality? Each judge pairs the two on held-out items."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from accelrepro.analysis import accuracy
from accelrepro.analysis.results import Results
from accelrepro.analysis.statistics import Estimate, paired_proportions, ratio_of_sums
from accelrepro.plan.study import Tolerance

Verdict = Literal["baseline", "held", "degraded", "inconclusive"]


@dataclass(frozen=True)
class Change:
    """One measure of the difference from the baseline, and how much harm is allowed in it."""

    name: str
    estimate: Estimate
    allowed: float
    show: Callable[[float], str]
    unit: str = ""
    higher_is_better: bool = False

    @property
    def verdict(self) -> Verdict:
        low, high = self.estimate.low, self.estimate.high
        if low is None or high is None:
            return "inconclusive"
        least_harm, most_harm = (-high, -low) if self.higher_is_better else (low, high)
        if least_harm > self.allowed:
            return "degraded"
        return "held" if most_harm <= self.allowed else "inconclusive"

    def __str__(self) -> str:
        value, low, high = self.estimate.value, self.estimate.low, self.estimate.high
        assert value is not None
        interval = "too few items for an interval"
        if low is not None and high is not None:
            interval = f"{self.show(low)} to {self.show(high)}"
        limit = self.show(-self.allowed if self.higher_is_better else self.allowed)
        return f"{self.name} {self.show(value)}{self.unit} ({interval}; limit {limit})"


@dataclass(frozen=True)
class Judge:
    metric: str
    # No changes means that the two cannot be paired.
    changes: Callable[[Results, Results, Tolerance], list[Change]]
    # Says why the baseline has no quality to lose, if so.
    nothing_to_lose: Callable[[Results, Tolerance], str | None]

    def __call__(
        self, baseline: Results, variant: Results, tolerance: Tolerance
    ) -> tuple[Verdict, str]:
        same_data = _data_checksum(baseline) == _data_checksum(variant)
        changes = self.changes(baseline, variant, tolerance) if same_data else []
        if not changes:
            return "inconclusive", "It was scored on other items than the baseline."
        evidence = "; ".join(map(str, changes))
        evidence = f"{evidence[0].upper()}{evidence[1:]}."
        verdicts = {change.verdict for change in changes}
        if "degraded" in verdicts:
            return "degraded", evidence
        if reason := self.nothing_to_lose(baseline, tolerance):
            return "inconclusive", f"{evidence} But {reason}, so it had nothing to lose."
        return "held" if verdicts == {"held"} else "inconclusive", evidence


def _data_checksum(results: Results) -> str | None:
    return results.first.inputs.get("data", {}).get("sha256")


def _hundredths(share: float) -> str:
    return f"{round(100 * share, 1) or 0.0:+.1f}".replace("-", "−")


def _percent(share: float) -> str:
    return f"{_hundredths(share)}%"


def _loss_differences(baseline: Results, variant: Results) -> NDArray[np.float64] | None:
    before, after = baseline.first.samples, variant.first.samples
    if before["token_counts"] != after["token_counts"]:
        return None
    return np.asarray(np.subtract(after["loss_sums"], before["loss_sums"]))


def _loss_changes(baseline: Results, variant: Results, tolerance: Tolerance) -> list[Change]:
    if (differences := _loss_differences(baseline, variant)) is None:
        return []
    rise = ratio_of_sums(differences, baseline.first.samples["loss_sums"])
    return [Change("held-out loss", rise, tolerance.loss, _percent)]


def _loss_did_not_fall(baseline: Results, tolerance: Tolerance) -> str | None:
    samples = baseline.first.samples
    falls = np.subtract(samples["initial_loss_sums"], samples["loss_sums"])
    if (ratio_of_sums(falls, samples["loss_sums"]).low or 0) > tolerance.loss:
        return None
    return "the baseline's held-out loss did not clearly fall by more than the tolerance"


def _perplexity_changes(baseline: Results, variant: Results, tolerance: Tolerance) -> list[Change]:
    if (differences := _loss_differences(baseline, variant)) is None:
        return []
    factor = ratio_of_sums(differences, baseline.first.samples["token_counts"]).exp()
    rise = Estimate(**{key: each - 1 for key, each in factor.model_dump(exclude_none=True).items()})
    return [Change("perplexity", rise, tolerance.perplexity, _percent)]


def _predicts_nothing(baseline: Results, tolerance: Tolerance) -> str | None:
    samples = baseline.first.samples
    loss = ratio_of_sums(samples["loss_sums"], samples["token_counts"])
    if (loss.high or math.inf) + math.log1p(tolerance.perplexity) < samples["uniform_loss"]:
        return None
    return "the baseline predicts no better than a uniform guess"


def _accuracy_changes(baseline: Results, variant: Results, tolerance: Tolerance) -> list[Change]:
    pairs = list(zip(baseline.predictions, variant.predictions, strict=True))
    moves = [accuracy.is_right(after) - accuracy.is_right(before) for before, after in pairs]
    changes = [
        Change(
            "accuracy",
            paired_proportions(moves.count(1), moves.count(-1), len(moves)),
            tolerance.accuracy,
            _hundredths,
            unit=" points",
            higher_is_better=True,
        )
    ]
    # Under another prompt, or for other continuations, they are other quantities.
    if baseline.first.data["sha256"] == variant.first.data["sha256"]:
        shifts = [np.abs(np.subtract(a["logprobs"], b["logprobs"])).mean() for a, b in pairs]
        shift = ratio_of_sums(shifts, np.ones(len(shifts)))
        name = "shift in log-probabilities"
        changes.append(Change(name, shift, tolerance.logprob_shift, lambda n: f"{max(n, 0):.2f}"))
    return changes


def _only_guesses(baseline: Results, _: Tolerance) -> str | None:
    if not accuracy.beats_chance(baseline.predictions):
        return "the baseline is no better than chance"
    if accuracy.constant_answer(baseline.predictions):
        return "the baseline nearly always gives one answer"
    return None


JUDGES = {
    "loss": Judge("eval_loss", _loss_changes, _loss_did_not_fall),
    "perplexity": Judge("perplexity", _perplexity_changes, _predicts_nothing),
    "accuracy": Judge("accuracy", _accuracy_changes, _only_guesses),
}
