"""The report from top to bottom."""

import shlex
from collections.abc import Iterator

from accelrepro import layout
from accelrepro.analysis.statistics import REPEATS_FOR_AN_INTERVAL
from accelrepro.analysis.summary import Environment, Experiment, Row, Summary
from accelrepro.report import checks, wording
from accelrepro.report.blocks import (
    Block,
    Bullets,
    Cell,
    Command,
    Heading,
    Name,
    Paragraph,
    Strong,
    Table,
    Title,
)
from accelrepro.report.experiment import section
from accelrepro.report.figures import Figures
from accelrepro.report.findings import findings


def outline(summary: Summary, figures: Figures) -> Iterator[Block]:
    yield _title(summary)
    yield from _findings(summary)
    yield Heading(1, "Hardware and software")
    for environment in summary.environments:
        yield _environment(environment, is_the_only=len(summary.environments) == 1)
    if not summary.environments:
        yield Paragraph(["No run reached a device."])
    if any(experiment.task != "check" for experiment in summary.experiments):
        yield from _method(summary)
    for study in summary.studies:
        is_alone = len(summary.studies) == 1
        yield Heading(1, "Experiments" if is_alone else study.title or study.name)
        if study.description:
            yield Paragraph([study.description])
        if study.source:
            yield Paragraph([Strong("Source."), f" {study.source.rstrip('.')}."])
        for experiment in summary.experiments:
            if experiment.study == study.name:
                yield from section(experiment, summary.rows_of(experiment), figures)
    yield from _not_run(summary)
    yield from _rebuilding(summary)


def _title(summary: Summary) -> Title:
    first, *others = summary.studies
    title = (
        f"Performance report: {len(summary.studies)} studies"
        if others
        else first.title or first.name
    )
    facts = [
        summary.machine,
        f"{summary.scale} scale",
        f"{wording.counted(summary.repeats, 'run')} of each variant",
        summary.finished_at and f"measured {summary.finished_at[:10]}",
    ]
    return Title(title, " · ".join(filter(None, facts)))


def _findings(summary: Summary) -> Iterator[Block]:
    def headed(experiment: Experiment) -> list[str]:
        title = experiment.title or experiment.name
        stop = "" if title.endswith((".", "?", "!", "。", "？")) else "."
        rows = summary.rows_of(experiment)
        found = checks.findings(rows) if experiment.task == "check" else findings(experiment, rows)
        return [Strong(title + stop), " ", *found]

    yield Heading(1, "Findings")
    for study in summary.studies:
        if len(summary.studies) > 1:
            yield Heading(2, study.title or study.name)
        yield Bullets([headed(each) for each in summary.experiments if each.study == study.name])
    if any(flag.code == "sample_data" for row in summary.rows for flag in row.flags):
        yield Paragraph(
            [
                "Experiments flagged “sample data” ran on the kit's small, model-written samples. "
                "They show the method at work; their figures are not those of any publication."
            ]
        )


def _environment(environment: Environment, is_the_only: bool) -> Table:
    hardware = environment.hardware
    device, host = (
        f"{hardware[key] / 1024:.0f} GiB" if hardware[key] else "memory unknown"
        for key in ("device_memory_mib", "memory_mib")
    )
    cores = wording.counted(hardware["cores"], "core")
    is_cpu = hardware["accelerator"] == "cpu"
    devices = (
        "The processor" if is_cpu else f"{hardware['devices']} × {hardware['device']}, {device}"
    )
    lines = {
        "Runs": None if is_the_only else f"{environment.runs:,}",
        "Host": f"{hardware['cpu']}, {cores}, {host} of memory, {hardware['system']}",
        "Device": ", ".join(filter(None, [devices, hardware["runtime"]])),
        "Image": environment.container and ", ".join(environment.container.values()),
        "Software": ", ".join(" ".join(package) for package in environment.packages.items()),
        "Kit": ", ".join(
            f"accelrepro {k['version']} ({k['code_digest']})" for k in environment.kits
        ),
    }
    return Table.of_facts({name: Cell(text) for name, text in lines.items() if text})


def _method(summary: Summary) -> Iterator[Block]:
    certainty = (
        f"Each variant ran {summary.repeats} times, in turns with the others, and its time is the "
        "geometric mean."
        if summary.repeats >= REPEATS_FOR_AN_INTERVAL
        else f"An interval on a speed-up takes {REPEATS_FOR_AN_INTERVAL} runs of each variant, so "
        "the speed-ups here are only indicative."
    )
    yield Heading(1, "How to read the tables")
    yield Bullets(
        [
            [
                Strong("Time"),
                " is the task's work alone, in a fresh process with the machine to itself. "
                "Throughput counts real tokens, not padding. Memory is the peak of the largest "
                "process: on the device, or resident on a CPU. Under a throughput is its share of "
                "the matrix-product rate or the memory bandwidth measured in the same run.",
            ],
            [Strong("Speed-up"), f" is over the experiment's baseline. {certainty}"],
            [
                Strong("Quality"),
                " is compared with the baseline's, item by item, on held-out data. It “held” if "
                "the whole interval is within the limit and the baseline had learned something to "
                "lose; it “degraded” if the whole interval is beyond; otherwise it is "
                "“inconclusive”. All ranges are 95% intervals.",
            ],
        ]
    )


def _not_run(summary: Summary) -> Iterator[Block]:
    by_cause: dict[tuple[str, str], list[Row]] = {}
    for row in summary.rows:
        if row.status != "ok":
            by_cause.setdefault((row.status, row.reason or ""), []).append(row)
    yield Heading(1, "What did not run")
    if not by_cause:
        yield Paragraph(["Every variant ran."])
        return
    lines = [
        [
            Cell(Name(", ".join(f"{row.experiment}/{row.variant}" for row in rows))),
            Cell(wording.words(status), tone=status),
            Cell(reason, f"Log: {rows[0].folder}/run.log" if status == "failed" else ""),
        ]
        for (status, reason), rows in by_cause.items()
    ]
    yield Table(["Variant", "Outcome", "Why"], lines, widths={0: 1, 2: 2})


def _rebuilding(summary: Summary) -> Iterator[Block]:
    words = ["snakemake", "--cores", "8"] if layout.IS_CLONE else ["accelrepro", "run"]
    words.append("reports/summary.pdf")
    if summary.config:
        values = summary.config.items()
        words += ["--config", *(f"{key}={wording.value_as_yaml(value)}" for key, value in values)]
    yield Heading(1, "Rebuilding this report")
    yield Command(shlex.join(words))
    yield Paragraph(
        [
            "Finished runs under ",
            Name("results/"),
            " are kept; in a folder without them, everything is measured afresh. Every figure here "
            "is in ",
            Name("reports/summary.json"),
            ".",
        ]
    )
