"""CSV and Excel: grids of cells, in which the header has first to be found."""

import csv
import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from accelrepro.data.encoding import open_bytes, read_lines
from accelrepro.data.rows import Row, Unreadable, fold, is_blank
from accelrepro.errors import UserError

TOP_ROWS = 30
QUOTE_CELLS = 'Put "quotes" round a cell that holds a separator or a quote, and double those in it.'
STORE_AS_TEXT = "Format the column as Text and enter the value again."

Cells = Sequence[str | Unreadable]


@dataclass(frozen=True)
class Layout:
    """How the caller recognises its table in a grid."""

    # The header has one name from each of these groups.
    header_names: Sequence[Sequence[str]]
    # Given a typical row, the columns' names if the table can do without a header.
    name_columns: Callable[[list[str]], list[str] | None] = lambda cells: None


class GridRow(NamedTuple):
    place: str
    cells: Cells


class Header(NamedTuple):
    names: list[str]
    rows_before_data: int


def read_csv(path: Path, layout: Layout) -> Iterator[Row]:
    return _read_delimited(path, layout, ",;\t")


def read_tsv(path: Path, layout: Layout) -> Iterator[Row]:
    return _read_delimited(path, layout, "\t,;")


def read_xlsx(path: Path, layout: Layout) -> Iterator[Row]:
    sheets = _load_sheets(path)
    tables = [
        title
        for title, grid in sheets.items()
        if len(sheets) == 1 or _find_header([row.cells for row in grid[:TOP_ROWS]], layout)
    ]
    if sheets and len(tables) != 1:
        raise UserError(
            f"{path}: cannot tell which of the sheets {tables or list(sheets)} to read. "
            "Save each one that you want as a file of its own."
        )
    for title in tables:
        yield from _name_cells(iter(sheets[title]), layout)


def _name_cells(grid: Iterator[GridRow], layout: Layout) -> Iterator[Row]:
    top = list(islice(grid, TOP_ROWS))
    top_cells = [row.cells for row in top]
    names, skipped = _find_header(top_cells, layout) or _presume_header(top_cells)
    for name, count in Counter(names).items():
        if name and count > 1:
            raise UserError(f"{top[skipped - 1].place}: two columns are '{name}'. Rename one.")
    for place, cells in chain(top[skipped:], grid):
        if all(map(is_blank, cells)):
            cells = [""] * len(names)
        # A stray separator shifts every later cell into the wrong column.
        if len(cells) < len(names) or not all(map(is_blank, cells[len(names) :])):
            raise UserError(
                f"{place}: {len(cells)} cell(s), but the table has {len(names)} column(s). "
                f"Mend or remove the row, or name every column in a header. {QUOTE_CELLS}"
            )
        yield Row(place, {name: cell for name, cell in zip(names, cells, strict=False) if name})


def _find_header(top: Sequence[Cells], layout: Layout) -> Header | None:
    rows = [_as_names(cells) for cells in top]
    widest_above = 0
    for number, names in enumerate(rows, start=1):
        folded = set(map(fold, names))
        width = sum(map(bool, names))
        # Titles and notes are narrow. Below a full row, these words are somebody's data.
        if widest_above < max(width, 3) and all(
            folded.intersection(map(fold, group)) for group in layout.header_names
        ):
            return Header(names, number)
        widest_above = max(widest_above, width)
    names_given = layout.name_columns(rows[_first_typical(rows)]) if rows else None
    return Header(names_given, 0) if names_given else None


def _presume_header(top: Sequence[Cells]) -> Header:
    """Take the likeliest row, so that the error about a missing column lists those there are."""
    rows = [_as_names(cells) for cells in top] or [[]]
    index = _first_typical(rows)
    return Header(rows[index], index + 1)


def _first_typical(rows: Sequence[Cells]) -> int:
    """Return the index of the first row that has the commonest width."""
    widths = Counter(len(row) for row in rows if row)
    return max(range(len(rows)), key=lambda index: (widths[len(rows[index])], len(rows[index])))


def _as_names(cells: Cells) -> list[str]:
    names = [cell.strip() if isinstance(cell, str) else "?" for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _read_delimited(path: Path, layout: Layout, delimiters: str) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)  # The default is shorter than a book.
    lines = (line.replace("\r\n", "\n") for line in read_lines(path))
    sample = list(islice(lines, 10 * TOP_ROWS))
    tops = {d: list(islice(csv.reader(sample, delimiter=d), TOP_ROWS)) for d in delimiters}
    delimiter = max(delimiters, key=lambda d: _fit(tops[d], layout))
    padded = _is_padded(tops[delimiter])
    return _name_cells(_split_lines(path, chain(sample, lines), delimiter, padded), layout)


def _fit(top: Sequence[Cells], layout: Layout) -> tuple[bool, int]:
    """Rank a delimiter: one that reveals the table wins, then one that gives more columns."""
    header = _find_header(top, layout)
    return header is not None, len((header or _presume_header(top)).names)


def _is_padded(top: Sequence[list[str]]) -> bool:
    """Say whether the table starts like "a, b, c", where the space is part of the separator."""
    later_cells = top[_first_typical(top)][1:] if top else []
    return bool(later_cells) and all(cell.startswith(" ") for cell in later_cells)


def _split_lines(
    path: Path, lines: Iterable[str], delimiter: str, padded: bool
) -> Iterator[GridRow]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded, strict=True)
    first_line = 1
    try:
        for cells in reader:
            yield GridRow(f"{path}, line {first_line}", cells)
            first_line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {first_line}: bad quotes ({error}). {QUOTE_CELLS}") from None


def _load_sheets(path: Path) -> dict[str, list[GridRow]]:
    """Return the visible sheets that are not empty, by title."""
    import openpyxl

    with open_bytes(path) as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about styles and features that we don't read.
        try:
            workbook = openpyxl.load_workbook(stream)
        except Exception as error:  # Damage surfaces as whatever zipfile or the XML parser raises.
            raise UserError(
                f"{path}: not a readable workbook ({error}). Save it again as .xlsx or CSV."
            ) from None
    sheets = {
        sheet.title: [
            GridRow(f"{path}, sheet '{sheet.title}', row {number}", list(map(_shown_text, cells)))
            for number, cells in enumerate(sheet.iter_rows(), start=1)
        ]
        for sheet in workbook.worksheets
        if sheet.sheet_state == "visible"
    }
    return {title: grid for title, grid in sheets.items() if any(any(r.cells) for r in grid)}


def _shown_text(cell: Any) -> str | Unreadable:
    """Return the text that Excel shows, which for a number depends on the cell's format."""
    value = cell.value
    if value is None:
        return ""
    if cell.data_type in ("e", "f"):
        return Unreadable(f"holds a formula or an error in {cell.coordinate}. {STORE_AS_TEXT}")
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and (text := _format_number(value, cell.number_format)):
        return text
    return Unreadable(f"holds a date or a formatted number in {cell.coordinate}. {STORE_AS_TEXT}")


def _format_number(value: float, number_format: str) -> str | None:
    """Apply formats such as 000, 0.00 and 0%; return None for others, or if digits would go."""
    if number_format.lower() in ("general", "@"):
        return f"{value:.15g}"
    match = re.fullmatch(r"(0+(?:\.(0+))?)(%?)", number_format)
    if not match:
        return None
    pattern, decimals, percent = match.groups("")
    shown = value * 100 if percent else value
    text = f"{shown:0{len(pattern)}.{len(decimals)}f}"
    return text + percent if math.isclose(float(text), shown) else None
