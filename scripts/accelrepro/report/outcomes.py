"""For each task, the sentence that says what came of the work itself, apart from its speed."""

from collections.abc import Callable

from accelrepro.analysis.summary import Row
from accelrepro.report import wording
from accelrepro.report.blocks import Name, Text

# Each takes the baseline, the recommended variant (or the baseline again), and the others that ran.
Outcome = Callable[[Row, Row, list[Row]], Text]


def _moved(row: Row, metric: str, form: str) -> str:
    start, end = (row.metrics[name] or 0.0 for name in (f"initial_{metric}", metric))
    if f"{start:{form}}" == f"{end:{form}}":
        return f"stayed at {end:{form}}"
    return f"{'fell' if end < start else 'rose'} from {start:{form}} to {end:{form}}"


def _training(baseline: Row, best: Row, _: list[Row]) -> Text:
    moved = f"The baseline's held-out loss {_moved(baseline, 'eval_loss', '.2f')}"
    if (last_test := baseline.metrics.get("test_loss")) is not None:
        moved += f", and is {last_test:.2f} on the test share"
    if best is baseline:
        return [f"{moved}."]
    return [f"{moved}; ", Name(best.variant), f" reached {best.metrics['eval_loss']:.2f}."]


def _evaluate(baseline: Row, *_: object) -> Text:
    metrics = baseline.metrics
    interval = wording.percent_range(metrics["accuracy_low"], metrics["accuracy_high"])
    unanswered = metrics.get("unanswered")
    return [
        f"The baseline got {metrics['accuracy']:.0%} of {metrics['items']:,} questions right "
        f"({interval}), where guessing gives {metrics['chance']:.0%}"
        + (f"; no answer was found in {unanswered:,} of its outputs." if unanswered else ".")
    ]


def _perplexity(baseline: Row, *_: object) -> Text:
    perplexity, tokens = baseline.metrics["perplexity"], baseline.metrics["tokens"]
    return [f"The baseline's perplexity is {perplexity:,.2f} over {tokens:,} tokens."]


def _generate(baseline: Row, *_: object) -> Text:
    first, decode, inflated, whole = (
        wording.number(baseline.metrics[name])
        for name in ("ttft_ms", "decode_tokens_per_s", "tokens_per_s_with_prompt", "tokens_per_s")
    )
    then = f"it then decoded {decode} tokens a second"
    if baseline.metrics["decode_tokens_per_s"] is None:
        then = "it wrote no second one"
    return [
        f"The baseline's first token took {first} ms, and {then}. Over the whole call that is "
        f"{whole} a second, or {inflated} if the prompt is counted too."
    ]


def _classify(baseline: Row, _: Row, others: list[Row]) -> Text:
    metrics = baseline.metrics
    moved = _moved(baseline, "accuracy", ".0%")
    text = [f"The baseline's accuracy on {metrics['items']:,} test images {moved}"]
    if (metrics["train_accuracy"] or 0) > (metrics["accuracy_high"] or 1):
        text.append(
            f", though on its own training images it scores {metrics['train_accuracy']:.0%}"
        )
    text.append(".")
    for row in (row for row in others if set(row.changes) == {"normalize"}):
        how = "With" if row.settings["normalize"] else "Without"
        text.append(f" {how} normalising the images, it {_moved(row, 'accuracy', '.0%')}.")
    top = max([baseline, *others], key=lambda row: row.metrics["accuracy"] or 0)
    if (top.metrics["accuracy"] or 0) > (metrics["accuracy_high"] or 1):
        text += [
            " The most accurate is ",
            Name(top.variant),
            f", at {top.metrics['accuracy']:.0%}.",
        ]
    return text


def _command(baseline: Row, best: Row, _: list[Row]) -> Text:
    name = baseline.settings["quality_metric"]
    text = [
        "By the program's own report, ",
        Name(name),
        f" is {wording.number(baseline.metrics[name])} in the baseline",
    ]
    if best is not baseline:
        text += [f" and {wording.number(best.metrics[name])} in ", Name(best.variant)]
    return [*text, "."]


def _convert(baseline: Row, *_: object) -> Text:
    metrics = baseline.metrics
    error = wording.error(metrics["max_abs_error"])
    outcome = f"differ from the source's by at most {error}" if error != "0" else "are unchanged"
    return [
        f"It wrote {wording.number(metrics['size_mib'])} MiB. Read back, all "
        f"{metrics['tensors']:,} tensors {outcome}."
    ]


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
