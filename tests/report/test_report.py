import csv
import html
import re

import pypdf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from accelrepro.files import write_json
from accelrepro.report import fonts, markup
from accelrepro.report.render import render
from support.made_up import ended, quiz, summary_of, training

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def rendered(folder, summary):
    write_json(folder / "summary.json", summary.model_dump())
    render(folder / "summary.json")
    pdf = " ".join(page.extract_text() for page in pypdf.PdfReader(folder / "summary.pdf").pages)
    return visible((folder / "summary.md").read_text()), " ".join(pdf.split())


def visible(markdown):
    return html.unescape(re.sub(r"<[^>]*>", "", MARKDOWN.render(markdown))).strip()


def test_both_formats_tell_the_same_findings(project, tmp_path):
    ladder = {
        "plain": training((10.0, 10.2, 9.8)),
        "packed": training((5.0, 5.1, 4.9)),
        "reckless": training((2.0, 2.0, 2.1), loss=5.0),
        "huge": ended("out_of_memory", "It ran out."),
    }
    summary = summary_of(project, "pretrain", ladder)
    for text in rendered(tmp_path / "first", summary):
        assert "Use packed: it is 2.00× as fast (1.91–2.09×)" in text
        assert "fell from 9.00 to 4.00" in text
        assert "The fastest, reckless, is 4.92× as fast" in text and "quality degraded" in text
        assert "It ran out." in text and "repeats=3" in text
    rendered(tmp_path / "second", summary)
    files = [path.relative_to(tmp_path / "first") for path in (tmp_path / "first").rglob("*.*")]
    assert len(files) == 7
    for file in files:
        assert (tmp_path / "first" / file).read_bytes() == (tmp_path / "second" / file).read_bytes()


def test_a_stand_in_baseline_and_a_chance_result_are_told(project, tmp_path):
    ladder = {"base": ended("unsupported"), "next": quiz(right=25), "fast": quiz((1.0,), right=25)}
    markdown, _ = rendered(tmp_path, summary_of(project, "evaluate", ladder))
    assert "so next stands in for it" in markdown
    assert (
        "No variant can be recommended, because the baseline is no better than chance" in markdown
    )
    assert "subject 1" in markdown


def test_a_report_with_no_result_at_all_says_why(project, tmp_path):
    summary = summary_of(project, "evaluate", {"base": ended("skipped", "The model is gated.")})
    for text in rendered(tmp_path, summary):
        assert "No variant could be measured. The model is gated." in text


def test_users_text_stays_text(project, tmp_path):
    title, variant = '#panic("x") $a_b$ *b* <i> [l](u) \\', "=1+1|`$x$`"
    summary = summary_of(project, "evaluate", {"base": quiz(), variant: quiz((5.0,))}, title=title)
    for text in rendered(tmp_path, summary):
        assert title in text and variant in text
    with (tmp_path / "summary.csv").open() as file:
        assert [row["variant"] for row in csv.DictReader(file)] == ["base", f"'{variant}"]


@settings(derandomize=True, max_examples=400)
@given(st.text(alphabet="ab1 \\`*_[]()<>|~$&#;!-+=.\"'", min_size=1).map(str.strip).filter(bool))
def test_any_text_survives_markdown(text):
    assert visible(markup.markdown(text)) == text
    assert visible(f"| h |\n|---|\n| {markup.markdown(text, in_table=True)} |")[1:].strip() == text


def test_chinese_is_rendered(project, tmp_path):
    if not fonts.fonts_for("问"):
        pytest.skip("no installed font has Chinese characters")
    summary = summary_of(
        project, "evaluate", {"基线": quiz(), "快": quiz((5.0,))}, title="选拔题目"
    )
    assert "选拔题目" in rendered(tmp_path, summary)[1]


def test_a_missing_font_is_named(monkeypatch, capsys):
    monkeypatch.setattr(fonts.font_manager, "findSystemFonts", list)
    assert fonts.fonts_for("plain × text") == [] and not capsys.readouterr().err
    fonts.fonts_for("问")
    assert "Noto Sans CJK" in capsys.readouterr().err
