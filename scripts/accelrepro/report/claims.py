"""Published beside measured: a line for each claim, and each distinct reason once."""

from collections.abc import Iterable, Iterator

from accelrepro.analysis.summary import Claim, Study, Summary
from accelrepro.language import phrases, term, tr
from accelrepro.report import wording
from accelrepro.report.blocks import Block, Cell, Heading, Name, Notes, Table, Text
from accelrepro.report.figures import Figures
from accelrepro.report.figures import published as chart
from accelrepro.report.prose import lead_in, passage

_MACHINES_IN_A_TABLE = 3

Alike = list[Claim]  # one claim, as judged on each machine


def section(summary: Summary, study: Study, figures: Figures) -> Iterator[Block]:
    claims = [each for each in summary.claims if (each.study, each.origin) == (study.name, "study")]
    if not claims:
        return
    yield Heading(1 if len(summary.studies) == 1 else 2, tr("Published beside measured"))
    if figure := chart.draw(figures, study.name, alike_of(claims)):
        yield figure
    yield from table(
        claims, [tr("Claim"), tr("Published"), tr("Measured")], len(summary.machines) > 1
    )


def alike_of(claims: Iterable[Claim]) -> list[Alike]:
    """Two machines' studies may give one name to claims that are not the same."""
    alike: dict[tuple[object, ...], Alike] = {}
    for each in claims:
        figures = frozenset(each.figures or [each.published])
        key = (each.study, each.id, each.of, each.over, each.metric, each.order, figures)
        alike.setdefault(key, []).append(each)
    return list(alike.values())


def table(claims: list[Claim], header: list[str], names_machines: bool = False) -> Iterator[Block]:
    """`header` names the claim, its figure and ours."""
    notes = _Notes()
    machines = list(dict.fromkeys(claim.machine for claim in claims))
    for start in range(0, len(machines), _MACHINES_IN_A_TABLE):
        shown = machines[start : start + _MACHINES_IN_A_TABLE]
        lines = []
        for alike in alike_of(claim for claim in claims if claim.machine in shown):
            line = [_subject(alike, notes), _theirs(alike[0])]
            for machine in shown:
                claim = next((each for each in alike if each.machine == machine), None)
                line += _ours(claim, notes) if claim else [Cell(""), Cell(wording.UNKNOWN)]
            lines.append(line)
        ours = [header[2], tr("Verdict")]
        if names_machines:
            ours = [name for machine in shown for name in ("", machine)]
        numeric = [1, *range(2, 2 + len(ours), 2)]
        widths = {0: 3.2, 1: 1.3} | {column + 1: 1.2 for column in numeric[1:]}
        yield Table([*header[:2], *ours], lines, numeric, widths, is_dense=True)
    if notes.texts:
        yield Notes(notes.texts)


def published(claim: Claim) -> str:
    if claim.order:
        return tr("higher") if claim.order == "higher" else tr("lower")
    figures = claim.figures or [claim.published]
    return " / ".join(dict.fromkeys(_figure(each, claim, 7) for each in figures))


def measured(claim: Claim) -> str:
    """With as many digits as it takes to tell it from the published figure."""
    ours, theirs = claim.measured, claim.published
    apart = (n for n in range(3, 8) if _figure(ours, claim, n) != _figure(theirs, claim, n))
    return _figure(ours, claim, 7 if ours == theirs else next(apart, 7))


def _figure(value: float | None, claim: Claim, digits: int) -> str:
    if value is None:
        return wording.UNKNOWN
    if claim.origin == "result_set":
        digits = min(digits, 5)  # a measurement of theirs, not a figure as printed
    number = f"{value:,.0f}" if abs(value) >= 10**digits - 1 else f"{value:,.{digits}g}"
    return number + (
        claim.unit or "" if claim.unit in (None, "", "%", "×") else f"\xa0{claim.unit}"
    )


class _Notes:
    def __init__(self) -> None:
        self._numbers: dict[tuple[str, ...], int] = {}
        self.texts: list[Text] = []

    def mark(self, text: Text) -> str:
        if tuple(text) not in self._numbers:
            self.texts.append(text)
            self._numbers[tuple(text)] = len(self.texts)
        return f"[{self._numbers[tuple(text)]}]"


def _subject(alike: Alike, notes: _Notes) -> Cell:
    claim = alike[0]
    about = claim.text or ""
    if not claim.text and claim.of and claim.of not in claim.id:
        runs = tr("{of} over {over}", of=claim.of, over=claim.over) if claim.over else claim.of
        about = phrases([runs, claim.metric, claim.of_class])
    flags = dict.fromkeys((flag.code, flag.text) for each in alike for flag in each.flags)
    marks = [
        f"{term(code)}\xa0{notes.mark(passage(lead_in(term(code).capitalize()), [text]))}"
        for code, text in flags
    ]
    return Cell(Name(claim.id), about, alert=phrases(marks))


def _theirs(claim: Claim) -> Cell:
    is_plain = claim.published is None and not claim.order
    return Cell(
        "" if is_plain else published(claim), (claim.hardware or "").replace(" × ", "\xa0×\xa0")
    )


def _ours(claim: Claim, notes: _Notes) -> list[Cell]:
    why = notes.mark([claim.reason]) if claim.reason and not _speaks_for_itself(claim) else ""
    if _speaks_for_itself(claim):
        why = f"±{_figure(claim.tolerance, claim, 2)}"
    figure = "" if claim.measured is None else measured(claim)
    return [Cell(figure), Cell(term(claim.verdict), why, tone=claim.verdict)]


def _speaks_for_itself(claim: Claim) -> bool:
    return claim.verdict == "reproduced" and claim.tolerance is not None
