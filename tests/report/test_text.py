"""What a user or a stranger wrote comes out as those very characters."""

import csv
from xml.etree import ElementTree

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from accelrepro.analysis.machines import side_by_side
from accelrepro.analysis.summary import Claim, Difference, Flag, Reproduction
from accelrepro.report import markup
from accelrepro.report.blocks import Strong
from support.made_up import ended, quiz, summary_of

TRICKY = '#panic("x") $a_b$ *b* <i> [l](u) {0} \\'


@pytest.fixture
def summary(project):
    variant = "=1+1|`$x^$`"
    ladder = {"base": quiz(), variant: quiz((5.0,)), "bad": ended("failed", f"reason {TRICKY}")}
    ours = summary_of(project, "evaluate", ladder, title=f"title {TRICKY}")
    theirs = ours.model_validate_json(
        ours.model_dump_json().replace('"box"', '"@$\\\\x$--\\u0007"')
    )
    joined = side_by_side([ours, theirs])
    study = joined.studies[0]
    study.authors, study.conclusion = [f"author {TRICKY}"], f"= conclusion {TRICKY}"
    joined.rows[0].metrics["=cmd()"] = joined.rows[0].metrics["status"] = 1
    words = {"text": f"claim {TRICKY}", "reason": f"why {TRICKY}", "hardware": "$", "unit": "#x"}
    flags = [Flag(code="inconsistent", text=f"flag {TRICKY}")]
    joined.claims = [
        Claim(machine="box", study="study", id=name, verdict="differs", metric="speedup",
              published=2, measured=1, flags=flags, **words)
        for name in ("$^$", "_x")
    ]  # fmt: skip
    joined.reproduction = Reproduction(
        of=theirs.machines[0],
        differences=[Difference(kind="data", name="n", theirs=f"theirs {TRICKY}", ours=None)],
        restore={"environment": 'pip ``` ")#panic()'},
    )
    return joined


def test_text_stays_text_in_every_file(summary, rendered):
    report = rendered(summary)
    for text in report.both:
        unspaced = text.replace(" ", "")  # a PDF's lines may end anywhere
        for place in ("title", "author", "=conclusion", "reason", "claim", "why", "flag", "theirs"):
            assert place + TRICKY.replace(" ", "") in unspaced, place
        assert "=1+1|`$x^$`" in unspaced and 'pip```")#panic()' in unspaced
    assert "<i>" not in report.html and 'href="u"' not in report.html

    figures = [path.read_text() for path in sorted(report.folder.glob("figures/*.svg"))]
    assert all(len(ElementTree.fromstring(figure)) for figure in figures)
    assert "=1+1|`$x^$`" in figures[0] and "$^$" in figures[1]

    with (report.folder / "summary.csv").open() as file:
        lines = list(csv.DictReader(file))
    assert [line["variant"] for line in lines[:2]] == ["base", "'=1+1|`$x^$`"]
    assert lines[-1]["machine"].startswith("'@")
    assert (lines[0]["status"], lines[0]["metric_status"], lines[0]["'=cmd()"]) == ("ok", "1", "1")


@settings(
    derandomize=True, max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.text(alphabet="ab1 \\`*_[]()<>|~$&#;!-+=.\"'", min_size=1).map(str.strip).filter(bool))
def test_any_text_survives_markdown(visible, text):
    assert visible(markup.markdown(text)) == text
    assert visible(f"| h |\n|---|\n| {markup.markdown(text, in_table=True)} |")[1:].strip() == text


def test_bold_closes_before_chinese(visible):
    assert visible(markup.markdown([Strong("标题。"), "正文"])) == "标题。 正文"
