"""One experiment's section: what was run, the ladder, the notes on it, and its figures."""

from collections.abc import Iterator
from typing import Any

from accelrepro.analysis.summary import Experiment, Row, Source
from accelrepro.report import checks, wording
from accelrepro.report.blocks import (
    Block,
    Bullets,
    Cell,
    Heading,
    Name,
    Paragraph,
    Strong,
    Table,
    Text,
)
from accelrepro.report.details import details
from accelrepro.report.figures import Figures
from accelrepro.report.findings import names

_COUNTED = (
    "documents",
    "conversations",
    "tokens",
    "questions",
    "characters",
    "prompts",
    "images",
    "classes",
)
_QUALITY_FORMATS = {
    "loss": wording.loss,
    "perplexity": wording.perplexity,
    "decoding": wording.perplexity,
    "reported": wording.number,
    "conversion": wording.error,
}
# What goes without saying.
_PLAIN = {
    "processes": 1, "nodes": 1, "devices": 1, "strategy": "ddp", "tensor_parallel": 1,
    "pipeline_parallel": 1, "optimizer": "adamw", "adam_beta1": 0.9, "adam_beta2": 0.999,
    "save_format": "hf", "vocab_multiple": 1,
}  # fmt: skip
# It would be on every row, so the notes mention it once instead.
_NOT_IN_THE_LADDER = "sample_data"


def section(experiment: Experiment, rows: list[Row], figures: Figures) -> Iterator[Block]:
    yield Heading(2, experiment.title or experiment.name)
    if experiment.description:
        yield Paragraph([experiment.description], leads_on=True)
    if experiment.task == "check":
        yield from checks.section(rows)
        return
    yield _set_up(experiment, rows)
    measured = [row for row in rows if row.status == "ok"]
    if not measured:
        yield Paragraph(["No variant could be measured; the reasons are under “What did not run”."])
        return
    yield _ladder(experiment, rows)
    if notes := _notes(measured):
        yield Bullets(notes, is_small=True)
    if sum(row.speedup.value is not None for row in measured) > 1:
        yield figures.speedups(experiment, measured)
    yield from details(experiment, measured, figures)


def _set_up(experiment: Experiment, rows: list[Row]) -> Table:
    baseline = next((row for row in rows if row.variant == experiment.baseline), rows[0])
    parameters = baseline.observed.get("parameters")
    sizes = {
        "model": [f"{wording.number(parameters / 1e6)} million parameters"] if parameters else [],
        "data": _amounts(experiment.data),
    }
    lines = {
        wording.words(role).capitalize(): Cell(
            ", ".join([source.name, *sizes.get(role, [])]), _pins(source)
        )
        for role, source in experiment.inputs.items()
    }
    # Off is the default of a switch, and what is off need not be listed.
    varied = {name for row in rows for name in row.changes}
    settings = {
        name: value
        for name, value in baseline.settings.items()
        if (value and value != _PLAIN.get(name, "none")) or name in varied or name == "normalize"
    }
    if "test_data" in experiment.inputs:
        del settings["held_out"]
    verbatim = {name: settings.pop(name) for name in ("prompt", "command") if name in settings}
    lines["Baseline"] = Cell(f"task: {experiment.task}, {wording.settings(settings)}")
    lines |= {
        name.capitalize(): Cell(Name(wording.value_as_yaml(v))) for name, v in verbatim.items()
    }
    if beside := {name: s for name, s in baseline.phases_s.items() if name != "work"}:
        phases = {"warm_up": "warm-up", "quality": "quality checks"}
        spent = (f"{phases.get(name, name)} {wording.seconds(s)}" for name, s in beside.items())
        lines["Not timed"] = Cell(f"In the baseline: {', '.join(spent)}")
    return Table.of_facts(lines)


def _pins(source: Source) -> str:
    pins = {"revision": source.revision, "sha256": source.sha256}
    shown = [f"{name} {value[:12]}" for name, value in pins.items() if value]
    return "; ".join(filter(None, [wording.settings(source.options), *shown]))


def _amounts(facts: dict[str, Any]) -> list[str]:
    counts = {name: count for name, count in facts.items() if name in _COUNTED}
    return [
        *(
            f"{count:,} {name.removesuffix('s') if count == 1 else name}"
            for name, count in counts.items()
        ),
        *([f"{facts['template']} template"] if "template" in facts else []),
        *(f"{count:,} dropped ({why})" for why, count in facts.get("dropped", {}).items()),
        *(f"{count:,} {how}" for how, count in facts.get("shortened", {}).items()),
    ]


def _ladder(experiment: Experiment, rows: list[Row]) -> Table:
    metric_names = (experiment.throughput_metric, experiment.quality_metric)
    throughput, quality = map(wording.heading, metric_names)
    variants = [row.variant for row in rows]
    return Table(
        header=[
            "Variant",
            "Time, s",
            throughput,
            "Memory, MiB",
            "Speed-up",
            quality,
            "Quality",
            "Flags",
        ],
        rows=[_rung(experiment, row, variants[0]) for row in rows],
        numeric=range(1, 6),
        widths={0: 1.6, 7: 1},
        highlighted=variants.index(experiment.recommended) if experiment.recommended else None,
    )


def _rung(experiment: Experiment, row: Row, first: str) -> list[Cell]:
    metrics, quality_metric = row.metrics, experiment.quality_metric
    on_top_of = f"{row.extends} + " if row.extends not in (None, first) and row.changes else ""
    interval = wording.times_range(row.speedup.low, row.speedup.high)
    is_indicative = row.speedup.value is not None and row.quality != "baseline"
    show_quality = _QUALITY_FORMATS.get(experiment.judge, wording.percent)
    return [
        Cell(Name(row.variant), on_top_of + wording.settings(row.changes)),
        Cell(wording.number(metrics["time_s"])),
        Cell(wording.number(metrics.get(experiment.throughput_metric or "")), _of_ceiling(row)),
        Cell(wording.whole(metrics["peak_memory_mib"])),
        Cell(wording.times(row.speedup.value), interval or "indicative" * is_indicative),
        Cell(
            show_quality(metrics.get(quality_metric)),
            wording.percent_range(metrics.get("accuracy_low"), metrics.get("accuracy_high")),
        ),
        Cell(
            row.quality or wording.words(row.status),
            "recommended" * (row.variant == experiment.recommended),
            tone=row.quality or row.status,
        ),
        Cell(
            "", ", ".join(wording.words(f.code) for f in row.flags if f.code != _NOT_IN_THE_LADDER)
        ),
    ]


def _of_ceiling(row: Row) -> str:
    for metric, what in (("utilisation", "compute"), ("bandwidth_share", "bandwidth")):
        if (share := row.metrics.get(metric)) is not None:
            return f"{share:.{0 if share >= 0.01 else 1}%} of {what}"
    return ""


def _notes(measured: list[Row]) -> list[Text]:
    """Give the evidence for each verdict, then each distinct flag once with the rows it is on."""
    notes: list[Text] = []
    for row in measured:
        if row.quality_reason:
            notes.append(
                [
                    Name(row.variant),
                    f": {row.quality}. {row.quality_reason}",
                    *_gain(row, measured[0]),
                ]
            )
    flagged: dict[tuple[str, str], list[Row]] = {}
    for row in measured:
        for flag in row.flags:
            flagged.setdefault((flag.code, flag.text), []).append(row)
    for (code, text), rows in flagged.items():
        where = ["every variant"] if len(rows) == len(measured) else names(rows)
        notes.append([Strong(wording.words(code).capitalize()), ", in ", *where, f". {text}"])
    return notes


def _gain(row: Row, baseline: Row) -> Text:
    if row.gain.value is None or row.extends in (None, baseline.variant):
        return []
    interval = wording.times_range(row.gain.low, row.gain.high)
    gain = wording.times(row.gain.value) + (f" ({interval})" if interval else "")
    return [f" This rung alone: {gain} the speed of ", Name(row.extends), "."]
