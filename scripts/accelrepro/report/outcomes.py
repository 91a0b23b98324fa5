"""For each task, the sentence that says what came of the work itself, apart from its speed."""

from collections.abc import Callable

from accelrepro.analysis.summary import Row
from accelrepro.language import tr
from accelrepro.report import wording
from accelrepro.report.blocks import Name, Text
from accelrepro.report.prose import passage, rich

# Each takes the baseline, the recommended variant (or the baseline again), and the others that ran.
Outcome = Callable[[Row, Row, list[Row]], Text]


def _moved(row: Row, metric: str, form: str) -> str:
    before, after = (row.metrics[name] or 0.0 for name in (f"initial_{metric}", metric))
    start, end = format(before, form), format(after, form)
    if start == end:
        return tr("stayed at {end}", end=end)
    if after < before:
        return tr("fell from {start} to {end}", start=start, end=end)
    return tr("rose from {start} to {end}", start=start, end=end)


def _training(baseline: Row, best: Row, _: list[Row]) -> Text:
    moved = _moved(baseline, "eval_loss", ".2f")
    said = [rich("The baseline's held-out loss {moved}.", moved=moved)]
    if (loss := baseline.metrics.get("test_loss")) is not None:
        said.append(rich("On the test share it is {loss:.2f}.", loss=loss))
    if best is not baseline:
        variant, loss = Name(best.variant), best.metrics["eval_loss"]
        said.append(rich("With {variant} it reached {loss:.2f}.", variant=variant, loss=loss))
    return passage(*said)


def _evaluate(baseline: Row, *_: object) -> Text:
    metrics = baseline.metrics
    score = rich(
        "The baseline got {accuracy:.0%} of {items:,} questions right ({interval}), where "
        "guessing gives {chance:.0%}.",
        interval=wording.percent_range(metrics["accuracy_low"], metrics["accuracy_high"]),
        **metrics,
    )
    if not (count := metrics.get("unanswered")):
        return score
    return passage(score, rich("No answer was found in {count:,} of its outputs.", count=count))


def _perplexity(baseline: Row, *_: object) -> Text:
    return rich(
        "The baseline's perplexity is {perplexity:,.2f} over {tokens:,} tokens.", **baseline.metrics
    )


def _generate(baseline: Row, *_: object) -> Text:
    first, decode, inflated, whole = (
        wording.number(baseline.metrics[name])
        for name in ("ttft_ms", "decode_tokens_per_s", "tokens_per_s_with_prompt", "tokens_per_s")
    )
    start = rich(
        "The baseline's first token took {first} ms, and it then decoded {rate} tokens a second.",
        first=first,
        rate=decode,
    )
    if baseline.metrics["decode_tokens_per_s"] is None:
        start = rich("The baseline's only token took {first} ms.", first=first)
    overall = rich(
        "Over the whole call that is {whole} a second, or {inflated} if the prompt is counted too.",
        whole=whole,
        inflated=inflated,
    )
    return passage(start, overall)


def _classify(baseline: Row, _: Row, others: list[Row]) -> Text:
    metrics = baseline.metrics
    moved, beyond_doubt = _moved(baseline, "accuracy", ".0%"), metrics["accuracy_high"] or 1
    said = [
        rich("The baseline's accuracy on {items:,} test images {moved}.", moved=moved, **metrics)
    ]
    if (metrics["train_accuracy"] or 0) > beyond_doubt:
        said.append(rich("On its own training images it scores {train_accuracy:.0%}.", **metrics))
    for row in (row for row in others if set(row.changes) == {"normalize"}):
        moved = _moved(row, "accuracy", ".0%")
        said.append(
            rich("With the images normalised, it {moved}.", moved=moved)
            if row.settings["normalize"]
            else rich("Without normalising the images, it {moved}.", moved=moved)
        )
    top = max([baseline, *others], key=lambda row: row.metrics["accuracy"] or 0)
    if (score := top.metrics["accuracy"] or 0) > beyond_doubt:
        variant = Name(top.variant)
        said.append(
            rich("The most accurate is {variant}, at {score:.0%}.", variant=variant, score=score)
        )
    return passage(*said)


def _command(baseline: Row, best: Row, _: list[Row]) -> Text:
    name = baseline.settings["quality_metric"]
    before, after = (wording.number(row.metrics[name]) for row in (baseline, best))
    said = rich(
        "By the program's own report, {metric} is {value} in the baseline.",
        metric=Name(name),
        value=before,
    )
    if best is baseline:
        return said
    return passage(
        said, rich("In {variant} it is {value}.", variant=Name(best.variant), value=after)
    )


def _convert(baseline: Row, *_: object) -> Text:
    metrics = baseline.metrics
    wrote = rich("It wrote {size} MiB.", size=wording.number(metrics["size_mib"]))
    if "engine" in baseline.observed:
        compared = rich(
            "Run in its engine, its log-probabilities differ from the source's by at most "
            "{max_abs_error:.2g}.",
            **metrics,
        )
        return passage(wrote, compared)
    if not metrics["max_abs_error"]:
        return passage(wrote, rich("Read back, all {tensors:,} tensors are unchanged.", **metrics))
    changed = rich(
        "Read back, all {tensors:,} tensors differ from the source's by at most "
        "{max_abs_error:.2g}.",
        **metrics,
    )
    return passage(wrote, changed)


OUTCOMES: dict[str, Outcome] = {
    "convert": _convert,
    "pretrain": _training,
    "finetune": _training,
    "classify": _classify,
    "generate": _generate,
    "evaluate": _evaluate,
    "perplexity": _perplexity,
    "command": _command,
}
