"""What each task has to show beyond its ladder."""

import math
from collections.abc import Callable, Iterator

from accelrepro.analysis.summary import Experiment, Row, Subject
from accelrepro.report import wording
from accelrepro.report.blocks import Block, Bullets, Cell, Heading, Name, Table
from accelrepro.report.figures import Figures

_COLUMNS = 5  # of variants, or of metrics, in one table
_WORST_CLASSES = 10
_LONGEST_QUOTE = 400

Format = Callable[[float | None], str]


def details(experiment: Experiment, rows: list[Row], figures: Figures) -> Iterator[Block]:
    """`rows` are those that were measured, the baseline first."""
    if rows[0].curves:
        yield figures.curves(experiment, rows)
    if any(len(row.rank_memory_mib) > 1 for row in rows):
        yield from _scaling(rows)
    if show := _BY_TASK.get(experiment.task):
        yield from show(experiment, rows, figures)


def _by_variant(rows: list[Row], columns: dict[str, Callable[[Row], Cell]]) -> Table:
    lines = [[Cell(Name(row.variant)), *(cell(row) for cell in columns.values())] for row in rows]
    widths = {0: 1.3} | dict.fromkeys(range(1, len(columns) + 1), 1)
    return Table(["Variant", *columns], lines, numeric=range(1, len(columns) + 1), widths=widths)


def _metric(name: str, show: Format = wording.number, p95: str = "") -> Callable[[Row], Cell]:
    def cell(row: Row) -> Cell:
        tail = row.metrics.get(p95)
        return Cell(show(row.metrics.get(name)), "" if tail is None else f"p95 {show(tail)}")

    return cell


def _in_groups(rows: list[Row]) -> Iterator[list[Row]]:
    return (rows[start : start + _COLUMNS] for start in range(0, len(rows), _COLUMNS))


def _across_variants(first: list[str], rows: list[Row], lines: list[list[Cell]]) -> Table:
    header = [*first, *(Name(row.variant) for row in rows)]
    widths = {0: 1.3} | dict.fromkeys(range(len(first), len(header)), 1)
    return Table(header, lines, numeric=range(1, len(header)), widths=widths)


def _scaling(rows: list[Row]) -> Iterator[Block]:
    def layout(row: Row) -> Cell:
        seen = row.observed
        parts = [f"{kind} {seen[f'{kind}_parallel']}" for kind in _divided_by(row)]
        replicas = seen["world_size"] > math.prod(seen[f"{k}_parallel"] for k in _divided_by(row))
        if replicas or row.settings["strategy"] != "ddp":
            parts.append(row.settings["strategy"])
        on_nodes = f" on {seen['nodes']} nodes" if seen["nodes"] > 1 else ""
        return Cell(f"{seen['world_size']}{on_nodes}", " × ".join(parts))

    def efficiency(row: Row) -> Cell:
        against = f"against {row.scaled_from}" if row.scaled_from else ""
        return Cell(wording.percent(row.metrics.get("scaling_efficiency")), against)

    def memory(row: Row) -> Cell:
        known = sorted(filter(None, row.rank_memory_mib))
        return Cell("–".join(dict.fromkeys(map(wording.whole, known[:1] + known[-1:] or [None]))))

    yield Heading(3, "Scaling")
    columns = {"Processes": layout, "Efficiency": efficiency, "Memory a rank, MiB": memory}
    yield _by_variant(rows, columns)
    note = (
        "Efficiency is throughput for each device, against the like variant with the fewest "
        "processes. On a CPU it is for each core, as one process already uses all of a node's."
    )
    yield Bullets([[note]], is_small=True)


def _divided_by(row: Row) -> list[str]:
    return [kind for kind in ("tensor", "pipeline") if row.observed.get(f"{kind}_parallel", 1) > 1]


def _evaluate(_: Experiment, measured: list[Row], __: Figures) -> Iterator[Block]:
    def share(subject: Subject) -> Cell:
        estimate = subject.accuracy
        return Cell(f"{estimate.value:.0%} ({wording.percent_range(estimate.low, estimate.high)})")

    if len(measured[0].subjects) < 2:
        return
    yield Heading(3, "Accuracy by subject")
    for rows in _in_groups(measured):
        lines = [
            [Cell(wording.words(each[0].name)), Cell(f"{each[0].items:,}"), *map(share, each)]
            for each in zip(*(row.subjects for row in rows), strict=False)
        ]
        yield _across_variants(["Subject", "Questions"], rows, lines)


def _finetune(experiment: Experiment, rows: list[Row], _: Figures) -> Iterator[Block]:
    def quote(text: str) -> Cell:
        return Cell(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}…")

    yield Heading(3, "Before and after")
    columns = {
        "Held-out loss before": _metric("initial_eval_loss", wording.loss),
        "Held-out loss after": _metric("eval_loss", wording.loss),
        "Trained parameters": _metric("trained_parameters", wording.whole),
    }
    yield _by_variant(rows, columns)
    shown = next((row for row in rows if row.variant == experiment.recommended), rows[0])
    if shown.answers:
        lines = [
            [quote(each[key]) for key in ("prompt", "before", "text")] for each in shown.answers
        ]
        header = ["Prompt", "Answer before", f"Answer after ({shown.variant})"]
        yield Table(header, lines, widths={0: 1, 1: 1.4, 2: 1.4})


def _generate(_: Experiment, rows: list[Row], __: Figures) -> Iterator[Block]:
    yield Heading(3, "Latency and rate")
    columns = {
        "First token, ms": _metric("ttft_ms", p95="ttft_p95_ms"),
        "Later tokens, ms": _metric("time_per_token_ms", p95="time_per_token_p95_ms"),
        "Decode tokens/s": _metric("decode_tokens_per_s", p95="decode_p95_tokens_per_s"),
        "With prefill": _metric("tokens_per_s"),
        "With prompt": _metric("tokens_per_s_with_prompt"),
    }
    if any(row.metrics.get("allocated_memory_mib") for row in rows):
        columns["Allocated, MiB"] = _metric("allocated_memory_mib", wording.whole)
        columns["Reserved, MiB"] = _metric("reserved_memory_mib", wording.whole)
    yield _by_variant(rows, columns)
    note = (
        "Medians, with the slow 95th percentile where there are several values. The decode rate is "
        "of the tokens after the first. Write-ups often give another: “with prefill” is new tokens "
        "over the whole call, and “with prompt” counts the prompt's tokens as generated too. The "
        "ladder's perplexity is of a fixed text, decoded token by token."
    )
    yield Bullets([[note]], is_small=True)


def _classify(experiment: Experiment, measured: list[Row], figures: Figures) -> Iterator[Block]:
    yield Heading(3, "Before and after")
    columns = {
        "Accuracy before": _metric("initial_accuracy", wording.percent),
        "Accuracy after": _metric("accuracy", wording.percent),
        "On training images": _metric("train_accuracy", wording.percent),
        "First epoch": _metric("first_epoch_s", wording.seconds),
        "Later epochs": _metric("later_epoch_s", wording.seconds),
        "Trained parameters": _metric("trained_parameters", wording.whole),
    }
    yield _by_variant(measured, columns)

    classes = measured[0].classes
    worst = sorted(range(len(classes)), key=lambda index: -classes[index].errors)[:_WORST_CLASSES]
    of_which = f", in the baseline's worst {len(worst)}" if len(worst) < len(classes) else ""
    yield Heading(3, f"Errors by class, before → after{of_which}")
    for rows in _in_groups(measured):
        lines = [
            [
                Cell(classes[index].name),
                Cell(f"{classes[index].images:,}"),
                *(
                    Cell(f"{r.classes[index].errors_before} → {r.classes[index].errors}")
                    for r in rows
                ),
            ]
            for index in sorted(worst)
        ]
        yield _across_variants(["Class", "Images"], rows, lines)
    yield figures.confusion(experiment, measured)


def _command(experiment: Experiment, rows: list[Row], _: Figures) -> Iterator[Block]:
    shown = ("time_s", "peak_memory_mib", experiment.quality_metric, experiment.throughput_metric)
    names = list(dict.fromkeys(name for row in rows for name in row.metrics if name not in shown))
    if names:
        yield Heading(3, "Also reported by the program")
    for start in range(0, len(names), _COLUMNS):
        yield _by_variant(rows, {name: _metric(name) for name in names[start : start + _COLUMNS]})


_BY_TASK = {
    "evaluate": _evaluate,
    "finetune": _finetune,
    "generate": _generate,
    "classify": _classify,
    "command": _command,
}
