"""The checks of a device: whether it is to be trusted, and the evidence."""

from collections.abc import Iterator, Mapping
from typing import Any

from accelrepro.analysis.summary import Row
from accelrepro.plan.tasks.check import CHECKS
from accelrepro.report import wording
from accelrepro.report.blocks import Block, Bullets, Cell, Name, Strong, Table, Text
from accelrepro.report.findings import names

_NOT_WRONG = ("ok", "unsupported", "skipped")
_TRAINING = {"forward", "backward", "optimizer", "loss_curve"}


def findings(rows: list[Row]) -> Text:
    passed = [row for row in rows if row.status == "ok"]
    wrong = [row for row in rows if row.status not in _NOT_WRONG]
    lacking = [row for row in rows if row.status in _NOT_WRONG and row.status != "ok"]
    text: Text = [
        Strong(_verdict(passed, wrong)),
        f" It passed {len(passed)} of {len(rows)} checks",
    ]
    if wrong:
        text += [", and failed ", *names(wrong, len(wrong)), ". In ", Name(wrong[0].variant)]
        text.append(f": {(wrong[0].reason or '').rstrip('.')}")
    text.append(".")
    if lacking:
        text += [" Not supported here, and so not checked: ", *names(lacking, len(lacking)), "."]
    if measured := list(filter(None, map(_rates, passed))):
        text.append(f" Measured: {'; '.join(measured)}.")
    return text


def _verdict(passed: list[Row], wrong: list[Row]) -> str:
    if any(CHECKS[row.settings["check"]].is_basic for row in wrong):
        return "This device is not to be trusted."
    if wrong:
        return "This device is not to be trusted with every setting."
    if {row.settings["check"] for row in passed} >= _TRAINING:
        return "This device can be trusted, as far as these checks go."
    return "Nothing failed, but too little was checked to trust this device."


def section(rows: list[Row]) -> Iterator[Block]:
    yield Table(
        header=["Check", "Outcome", "Error", "Allowed", "Measured, or what to do"],
        rows=[_line(row) for row in rows],
        numeric=range(2, 4),
        widths={0: 1, 4: 1.5},
    )
    note = (
        "An error is the largest difference from the reference in any tensor, as a share of that "
        "tensor's largest value; the one nearest to its limit is shown. The reference is the CPU "
        "in fp32, or in fp64 where the CPU is itself the device. For the check of where the work "
        "is done, it is the host's share of it. “Unsupported” is no fault."
    )
    yield Bullets([[note]], is_small=True)


def _line(row: Row) -> list[Cell]:
    check, tones = CHECKS[row.settings["check"]], {"ok": "held"}
    remark = Cell(_rates(row), f"The error is in {row.observed.get('error_in')}.")
    if row.status in _NOT_WRONG and row.reason:
        remark = Cell("", row.reason)
    elif row.reason:
        remark = Cell(check.remedy.format(**row.settings), row.reason)
    return [
        Cell(Name(row.variant), check.covers.format(**row.settings)),
        Cell(wording.words(row.status), tone=tones.get(row.status, row.status)),
        *(Cell(error(row.observed.get(name))) for name in ("error", "tolerance")),
        remark,
    ]


def _rates(row: Row) -> str:
    return rates(row.metrics, row.settings["precision"])


def rates(metrics: Mapping[str, Any], precision: str) -> str:
    units = {"gflop_per_s": f"GFLOP/s in {precision}", "gb_per_s": "GB/s of reading"}
    known = (name for name in units if metrics.get(name))
    return ", ".join(f"{wording.number(metrics[name])} {units[name]}" for name in known)


def error(size: float | None) -> str:
    return wording.UNKNOWN if size is None else f"{size:.2g}"
