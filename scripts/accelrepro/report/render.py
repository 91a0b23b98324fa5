"""The `render_report` job: everything beside summary.json, made from summary.json alone."""

from pathlib import Path

import jinja2
import pandas
import typst

from accelrepro import layout
from accelrepro.analysis.summary import Summary
from accelrepro.files import replacing, write_text
from accelrepro.report import markup
from accelrepro.report.figures import VERDICT_COLOURS, Figures
from accelrepro.report.fonts import fonts_for
from accelrepro.report.outline import outline


def render(summary_file: Path) -> None:
    text = summary_file.read_bytes().decode()
    summary = Summary.model_validate_json(text)
    fonts = fonts_for(text)
    blocks = list(outline(summary, Figures(summary_file.parent / "figures", fonts)))

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(layout.TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (markup.markdown, markup.markdown_block, markup.typst, markup.typst_string)
    templates.filters |= {function.__name__: function for function in filters}
    templates.filters["kind"] = lambda block: type(block).__name__
    for suffix in (".md", ".typ"):
        template = templates.get_template(f"summary{suffix}.j2")
        rendered = template.render(blocks=blocks, fonts=fonts, colours=VERDICT_COLOURS)
        write_text(summary_file.with_suffix(suffix), rendered.rstrip() + "\n")
    write_text(summary_file.with_suffix(".csv"), _csv(summary))
    # Last, so that a PDF is never newer than a Markdown file that failed.
    with replacing(summary_file.with_suffix(".pdf")) as file:
        file.write(typst.compile(str(summary_file.with_suffix(".typ"))))


def _csv(summary: Summary) -> str:
    lines = [
        {
            **row.model_dump(include={"machine", "study", "experiment", "variant", "status"}),
            "speedup": row.speedup.value,
            "speedup_low": row.speedup.low,
            "speedup_high": row.speedup.high,
            "quality": row.quality,
            "flags": " ".join(flag.code for flag in row.flags),
            "reason": row.reason,
            "folder": row.folder,
            **row.metrics,
        }
        for row in summary.rows
    ]
    safe = [{name: markup.spreadsheet(value) for name, value in line.items()} for line in lines]
    table = pandas.DataFrame(safe, dtype=object).to_csv(index=False, lineterminator="\n")
    # Excel takes a file for UTF-8 only if it has the mark; plain ASCII is better without.
    return str(table if table.isascii() else f"\ufeff{table}")
