"""Notices where a CSV reader has taken a file's quotes for something that they are not."""

import re
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from daskholdout.errors import DataError

ADVICE = (
    """If quotes are plain text in this file, pass quote="". If a backslash escapes them, pass `escape`."""
)


def refuse_swallowed_rows(text: pa.RecordBatch, separator: str, place: Callable[[int], str]) -> None:
    """Between two stray quotes lie the end of one row, whole rows, and the start of another."""
    full = text.num_columns - 1
    # A few lines of prose may have just the right commas or spaces by chance.
    fewest = 2 if separator in ", " else 0
    for column, row, cell in _cells_with("\n|\r", text):
        first, *inner, last = (line.count(separator) for line in re.split(r"[\r\n]+", cell))
        regular = inner.count(full) if full else len(inner) // 10
        fits = full and (first, last) == (full - column, column) and len(inner) == regular >= fewest
        if fits or regular >= max(10, 0.9 * len(inner) * bool(full)):
            raise DataError(
                f"A quote in {place(row)} opens a cell of {len(inner) + 2:,} lines that look like rows. "
                f"""{ADVICE} If it is one cell, pass quote='"'."""
            )


def refuse_backslashes(text: pa.RecordBatch, place: Callable[[int], str]) -> None:
    r"""Spark writes "a \"b\" c". Without `escape` the first \" ends the quoting, which leaves a \b\" c"."""
    for _, row, _ in _cells_with(r'^[^"]*\\[^"]*(\\"[^"]*)*"$', text):
        raise DataError(
            f"A backslash seems to escape a quote in {place(row)}, as Spark writes them. "
            """Pass a backslash as `escape`, or escape="" if it is plain text."""
        )


def _cells_with(pattern: str, text: pa.RecordBatch) -> Iterator[tuple[int, int, str]]:
    """Each with its column and row."""
    for column, cells in enumerate(text.columns):
        for row in pc.indices_nonzero(pc.match_substring_regex(cells, pattern)).to_pylist():
            yield column, row, cells[row].as_py()
