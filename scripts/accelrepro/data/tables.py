"""Every data format as a stream of rows. A new format is one function and one line in SUFFIXES."""

import gzip
import json
import re
import reprlib
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from accelrepro.data.encoding import open_bytes, read_lines
from accelrepro.data.json_arrays import JSON_SHAPES, not_json, read_array
from accelrepro.data.rows import Row
from accelrepro.data.sheets import Layout, read_csv, read_tsv, read_xlsx
from accelrepro.errors import UserError

NOT_DATA = re.compile(r"\.|~\$|readme[._-]|licen[cs]e\.", re.IGNORECASE)

# Numbers stay as they were written, since the choice 1.50 is not the choice 1.5.
# NaN is how pandas and Python write a missing value.
JSON = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda word: None if word == "NaN" else word
)

PARQUET_BATCH_ROWS = 1024
PARQUET_BATCH_BYTES = 1 << 20


def read_txt(path: Path, layout: Layout) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path), start=1):
        yield Row(f"{path}, line {number}", {"text": line.rstrip("\r\n")})


def read_json(path: Path, layout: Layout) -> Iterator[Row]:
    """Read an array or JSON Lines. The content decides, since both go by either extension."""
    if (records := read_array(path, JSON)) is not None:
        for number, record in enumerate(records, start=1):
            yield _json_row(record, f"{path}, row {number}")
        return
    for number, line in enumerate(read_lines(path), start=1):
        if line.strip():
            yield _json_row(_parse_json(line.rstrip(), path, number), f"{path}, line {number}")


def read_parquet(path: Path, layout: Layout) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    with open_bytes(path) as stream:
        try:
            # Unbuffered, a column of a row group is read at once. Gzip needs that: to step back
            # to another column, it starts again from the top.
            buffer_size = 0 if isinstance(stream, gzip.GzipFile) else PARQUET_BATCH_BYTES
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=buffer_size, pre_buffer=False)
            batches = file.iter_batches(_rows_at_once(file.metadata), use_threads=False)
            records = chain.from_iterable(batch.to_pylist() for batch in batches)
            for number, record in enumerate(records, start=1):
                yield Row(f"{path}, row {number}", record)
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise UserError(f"{path}: not readable as Parquet ({error}). Copy it again.") from None


SUFFIXES: dict[str, Callable[[Path, Layout], Iterator[Row]]] = {
    ".csv": read_csv,
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".parquet": read_parquet,
    ".tsv": read_tsv,
    ".txt": read_txt,
    ".xlsx": read_xlsx,
}


def split_name(path: Path) -> tuple[str, str]:
    """Return the stem and the lower-cased extension, looking through a final .gz."""
    plain = Path(path.stem) if path.suffix.lower() == ".gz" else path
    return plain.stem, plain.suffix.lower()


def is_data_file(path: Path) -> bool:
    """Say whether to read this entry of a folder: not a hidden file, Excel's lock or a README."""
    return split_name(path)[1] in SUFFIXES and not NOT_DATA.match(path.name) and not path.is_dir()


def read_rows(path: Path, layout: Layout) -> Iterator[Row]:
    """Yield a file's rows in order, blank ones included. There is at least one."""
    reader = SUFFIXES.get(split_name(path)[1])
    if reader is None:
        raise UserError(
            f"{path}: unknown file type. Save it as one of {', '.join(SUFFIXES)}, gzipped or not."
        )
    rows = reader(path, layout)
    first = next(rows, None)
    if first is None:
        raise UserError(f"{path}: no rows of data. Fill the file or leave it out.")
    yield first
    yield from rows


def _rows_at_once(metadata: Any) -> int:
    """Fit Parquet's batches to the rows' size: a row may be a word or a book."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    row_bytes = max((each.total_byte_size // max(each.num_rows, 1) for each in groups), default=0)
    return int(min(PARQUET_BATCH_ROWS, 1 + PARQUET_BATCH_BYTES // max(row_bytes, 1)))


def _parse_json(text: str, path: Path, line: int) -> object:
    try:
        return JSON.decode(text)
    except json.JSONDecodeError as error:
        raise not_json(path, line, f"{error.msg}: column {error.colno}") from None
    except RecursionError:
        raise not_json(path, line, "nested too deeply") from None


def _json_row(record: object, place: str) -> Row:
    if not isinstance(record, dict):
        raise UserError(f"{place}: {reprlib.repr(record)} is not an object. {JSON_SHAPES}")
    return Row(place, record)
