"""What an experiment found, in plain sentences made from its numbers."""

from accelrepro.analysis.summarise import is_faster
from accelrepro.analysis.summary import Experiment, Row
from accelrepro.report import wording
from accelrepro.report.blocks import Name, Text
from accelrepro.report.outcomes import OUTCOMES


def findings(experiment: Experiment, rows: list[Row]) -> Text:
    by_name = {row.variant: row for row in rows}
    if experiment.baseline is None:
        return [f"No variant could be measured. {rows[0].reason}"]
    baseline = by_name[experiment.baseline]
    others = [row for row in rows if row.status == "ok" and row is not baseline]
    best = by_name.get(experiment.recommended or "", baseline)
    sentences = [
        _stand_in(rows[0], baseline),
        _speed(experiment, baseline, best, others),
        OUTCOMES[experiment.task](baseline, best, others),
        _caveat(best, baseline),
        _passed_over(experiment, best, others),
        _not_measured(rows),
    ]
    return [part for sentence in sentences if sentence for part in (*sentence, " ")][:-1]


def _stand_in(declared: Row, baseline: Row) -> Text:
    if declared is baseline:
        return []
    return ["The baseline has no result, so ", Name(baseline.variant), " stands in for it."]


def _as_fast(row: Row) -> str:
    interval = wording.times_range(row.speedup.low, row.speedup.high)
    return f"{wording.times(row.speedup.value)} as fast ({interval or 'indicative'})"


def _speed(experiment: Experiment, baseline: Row, best: Row, others: list[Row]) -> Text:
    baseline_time = wording.seconds(baseline.metrics["time_s"])
    if best is not baseline:
        time = wording.seconds(best.metrics["time_s"])
        return [
            "Use ",
            Name(best.variant),
            f": it is {_as_fast(best)} and its quality held. It took {time} against the "
            f"baseline's {baseline_time}.",
        ]
    if not others:
        doubt = f" Mind that {experiment.nothing_to_lose}." if experiment.nothing_to_lose else ""
        return [f"The baseline took {baseline_time}.{doubt}"]
    if experiment.nothing_to_lose:
        return [f"No variant can be recommended, because {experiment.nothing_to_lose}."]
    return [
        f"Keep the baseline, at {baseline_time}: no variant was both clearly faster and shown to "
        "hold its quality."
    ]


def _caveat(best: Row, baseline: Row) -> Text:
    objections = [
        flag.text for flag in best.flags if flag.code in ("unequal_work", "drift", "noisy")
    ]
    if best is baseline or not objections:
        return []
    return ["Mind ", Name(best.variant), f": {objections[0][0].lower()}{objections[0][1:]}"]


def _passed_over(experiment: Experiment, best: Row, others: list[Row]) -> Text:
    """Tell of the fastest variant if it is not the recommended one, and of any that did harm."""
    text: Text = []
    fastest = max(others, key=lambda row: row.speedup.value or 0, default=best)
    if fastest is not best and is_faster(fastest.speedup):
        but = (
            "its quality degraded"
            if fastest.quality == "degraded"
            else "it was not shown to hold quality"
        )
        ending = (
            "." if experiment.nothing_to_lose and fastest.quality != "degraded" else f", but {but}."
        )
        text += ["The fastest, ", Name(fastest.variant), f", is {_as_fast(fastest)}{ending}"]
        others = [row for row in others if row is not fastest]
    if degraded := [row for row in others if row.quality == "degraded"]:
        text += [" " * bool(text) + "Quality degraded in ", *names(degraded), "."]
    return text


def _not_measured(rows: list[Row]) -> Text:
    missing = [row for row in rows if row.status != "ok"]
    return ["There is no result for ", *names(missing), "."] if missing else []


def names(rows: list[Row], at_most: int = 6) -> Text:
    shown: Text = [Name(row.variant) for row in rows[:at_most]]
    if len(rows) > at_most:
        shown.append(f"{len(rows) - at_most:,} more")
    joints = [*[", "] * (len(shown) - 2), " and "][: len(shown) - 1]
    return [part for pair in zip(shown, [*joints, ""], strict=True) for part in pair if part]
