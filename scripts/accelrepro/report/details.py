"""What each task has to show beyond its ladder."""

import math
from collections.abc import Callable, Iterator

from accelrepro.analysis.summary import Row, Subject
from accelrepro.language import tr
from accelrepro.report import wording
from accelrepro.report.blocks import Block, Cell, Heading, Name, Paragraph, Table, evenly
from accelrepro.report.figures import Figures, training
from accelrepro.report.groups import Group
from accelrepro.report.tuning import trials

_COLUMNS = 5  # of variants, or of metrics, in one table
_WORST_CLASSES = 10
_LONGEST_QUOTE = 400

Format = Callable[[float | None], str]


def details(group: Group, figures: Figures) -> Iterator[Block]:
    if group.measured[0].curves and figures.has_room:
        yield training.curves(figures, group)
    if any(len(row.rank_memory_mib) > 1 for row in group.measured):
        yield from _scaling(group)
    if show := _BY_TASK.get(group.first.task):
        yield from show(group, figures)
    yield from trials(group)


def _by_variant(group: Group, columns: dict[str, Callable[[Row], Cell]]) -> Table:
    lines = [
        [Cell(Name(group.label(row))), *(cell(row) for cell in columns.values())]
        for row in group.measured
    ]
    numeric = range(1, len(columns) + 1)
    widths = {0: 2 if len(group.experiments) > 1 else 1.3} | dict.fromkeys(numeric, 1)
    return Table([tr("Variant"), *columns], lines, numeric, widths)


def _metric(name: str, show: Format = wording.number, p95: str = "") -> Callable[[Row], Cell]:
    def cell(row: Row) -> Cell:
        tail = row.metrics.get(p95)
        return Cell(show(row.metrics.get(name)), "" if tail is None else f"p95 {show(tail)}")

    return cell


def _across_variants(
    group: Group, first: list[str], lines: Callable[[list[Row]], list[list[Cell]]]
) -> Iterator[Table]:
    for rows in evenly(group.measured, _COLUMNS):
        header = [*first, *(Name(group.label(row)) for row in rows)]
        widths = {0: 1.3} | dict.fromkeys(range(len(first), len(header)), 1)
        yield Table(header, lines(list(rows)), range(1, len(header)), widths, is_dense=True)


def _scaling(group: Group) -> Iterator[Block]:
    def layout(row: Row) -> Cell:
        seen = row.observed
        kinds = {"tensor_parallel": tr("tensor"), "pipeline_parallel": tr("pipeline")}
        divided = {name: seen[key] for key, name in kinds.items() if seen.get(key, 1) > 1}
        parts = [f"{name} {count}" for name, count in divided.items()]
        if seen["world_size"] > math.prod(divided.values()) or row.settings["strategy"] != "ddp":
            parts.append(row.settings["strategy"])
        processes = str(seen["world_size"])
        if seen["nodes"] > 1:
            processes = tr("{count} on {nodes} nodes", count=processes, nodes=seen["nodes"])
        return Cell(processes, " × ".join(parts))

    def efficiency(row: Row) -> Cell:
        against = tr("against {variant}", variant=row.scaled_from) if row.scaled_from else ""
        return Cell(wording.percent(row.metrics.get("scaling_efficiency")), against)

    def memory(row: Row) -> Cell:
        known = sorted(filter(None, row.rank_memory_mib))
        return Cell(
            "–".join(dict.fromkeys(map(wording.whole, known[:1] + known[-1:]))) or wording.UNKNOWN
        )

    yield Heading(3, tr("Scaling"))
    yield _by_variant(
        group,
        {tr("Processes"): layout, tr("Efficiency"): efficiency, tr("Memory a rank, MiB"): memory},
    )
    note = tr(
        "Efficiency is throughput for each device, against the like variant with the fewest "
        "processes. On a CPU it is for each core, as one process already uses all of a node's."
    )
    yield Paragraph([note], is_small=True)


def _evaluate(group: Group, _: Figures) -> Iterator[Block]:
    def share(subject: Subject) -> Cell:
        estimate = subject.accuracy
        return Cell(f"{estimate.value:.0%}", wording.percent_range(estimate.low, estimate.high))

    def lines(rows: list[Row]) -> list[list[Cell]]:
        return [
            [Cell(wording.words(each[0].name)), Cell(f"{each[0].items:,}"), *map(share, each)]
            for each in zip(*(row.subjects for row in rows), strict=False)
        ]

    if len(group.measured[0].subjects) > 1:
        yield Heading(3, tr("Accuracy by subject"))
        yield from _across_variants(group, [tr("Subject"), tr("Questions")], lines)


def _finetune(group: Group, _: Figures) -> Iterator[Block]:
    def quote(text: str) -> Cell:
        return Cell(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}…")

    yield Heading(3, tr("Before and after"))
    columns = {
        tr("Held-out loss before"): _metric("initial_eval_loss", wording.loss),
        tr("Held-out loss after"): _metric("eval_loss", wording.loss),
        tr("Trained parameters"): _metric("trained_parameters", wording.whole),
    }
    yield _by_variant(group, columns)
    rows = group.measured
    shown = next((row for row in rows if row.variant == group.first.recommended), rows[0])
    if shown.answers:
        lines = [
            [quote(each[key]) for key in ("prompt", "before", "text")] for each in shown.answers
        ]
        after = tr("Answer after ({variant})", variant=group.label(shown))
        yield Table(
            [tr("Prompt"), tr("Answer before"), after], lines, widths={0: 1, 1: 1.4, 2: 1.4}
        )


def _generate(group: Group, _: Figures) -> Iterator[Block]:
    yield Heading(3, tr("Latency and rate"))
    columns = {
        tr("First token, ms"): _metric("ttft_ms", p95="ttft_p95_ms"),
        tr("Later tokens, ms"): _metric("time_per_token_ms", p95="time_per_token_p95_ms"),
        tr("Decode tokens/s"): _metric("decode_tokens_per_s", p95="decode_p95_tokens_per_s"),
        tr("With prefill"): _metric("tokens_per_s"),
        tr("With prompt"): _metric("tokens_per_s_with_prompt"),
    }
    if any(row.metrics.get("allocated_memory_mib") for row in group.measured):
        columns[tr("Allocated, MiB")] = _metric("allocated_memory_mib", wording.whole)
        columns[tr("Reserved, MiB")] = _metric("reserved_memory_mib", wording.whole)
    yield _by_variant(group, columns)
    note = tr(
        "Medians, with the slow 95th percentile where there are several values. The decode rate is "
        "of the tokens after the first. Write-ups often give another: “with prefill” is new tokens "
        "over the whole call, and “with prompt” counts the prompt's tokens as generated too. The "
        "ladder's perplexity is of a fixed text, decoded token by token."
    )
    yield Paragraph([note], is_small=True)


def _classify(group: Group, figures: Figures) -> Iterator[Block]:
    classes = group.measured[0].classes
    worst = sorted(range(len(classes)), key=lambda index: -classes[index].errors)[:_WORST_CLASSES]

    def lines(rows: list[Row]) -> list[list[Cell]]:
        return [
            [
                Cell(each[0].name),
                Cell(f"{each[0].images:,}"),
                *(Cell(f"{one.errors_before} → {one.errors}") for one in each),
            ]
            for each in ([row.classes[index] for row in rows] for index in sorted(worst))
        ]

    yield Heading(3, tr("Before and after"))
    columns = {
        tr("Accuracy before"): _metric("initial_accuracy", wording.percent),
        tr("Accuracy after"): _metric("accuracy", wording.percent),
        tr("On training images"): _metric("train_accuracy", wording.percent),
        tr("First epoch"): _metric("first_epoch_s", wording.seconds),
        tr("Later epochs"): _metric("later_epoch_s", wording.seconds),
        tr("Trained parameters"): _metric("trained_parameters", wording.whole),
    }
    yield _by_variant(group, columns)
    yield Heading(
        3,
        tr("Errors by class, before → after, in the baseline's worst {count}", count=len(worst))
        if len(worst) < len(classes)
        else tr("Errors by class, before → after"),
    )
    yield from _across_variants(group, [tr("Class"), tr("Images")], lines)
    if figures.has_room:
        yield training.confusion(figures, group)


def _command(group: Group, _: Figures) -> Iterator[Block]:
    experiment = group.first
    shown = ("time_s", "peak_memory_mib", experiment.quality_metric, experiment.throughput_metric)
    reported = (name for row in group.measured for name in row.metrics if name not in shown)
    if names := list(dict.fromkeys(reported)):
        yield Heading(3, tr("Also reported by the program"))
    for some in evenly(names, _COLUMNS):
        yield _by_variant(group, {name: _metric(name) for name in some})


_BY_TASK = {
    "evaluate": _evaluate,
    "finetune": _finetune,
    "generate": _generate,
    "classify": _classify,
    "command": _command,
}
