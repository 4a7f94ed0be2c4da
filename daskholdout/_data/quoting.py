"""Notices where a CSV reader has taken a file's quotes for something that they are not."""

import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from daskholdout.errors import DataError

ADVICE = 'If quotes are plain text here, pass quote="". If a backslash escapes them, pass it as `escape`.'
# Spark writes "a \"b\" c". Without `escape` the first \" ends the quoting, which leaves a \b\" c".
_UNESCAPED = r'^[^"]*\\[^"]*(\\"[^"]*)*"$'


def refuse_misread(
    text: pa.RecordBatch, separator: str, escape: str | None, at: Callable[[int], str]
) -> None:
    for column, fields in enumerate(text.columns):
        suspects = pc.match_substring_regex(fields, "\n|\r" if escape is not None else f"\n|\r|{_UNESCAPED}")
        for row in pc.indices_nonzero(suspects).to_pylist():
            field = fields[row].as_py()
            if _holds_rows(field, separator, column, text.num_columns - 1):
                fault = "opens a field whose lines look like rows"
            elif escape is None and pc.match_substring_regex(field, _UNESCAPED).as_py():
                fault = "follows a backslash"
            else:
                continue
            raise DataError(f"""A quote in {at(row)} {fault}. {ADVICE} If it is as meant, pass quote='"'.""")


def _holds_rows(field: str, separator: str, column: int, full: int) -> bool:
    """Whether a field looks like several rows that two stray quotes have joined.

    It then holds the end of a row, whole rows of `full` separators, and the start of a row.
    """
    counts = [line.count(separator) for line in re.split(r"[\r\n]+", field)]
    whole = counts[1:-1].count(full)
    # A few lines of prose may have just the right commas or spaces by chance.
    fewest = 2 if separator in ", " else 0
    fits = full > 0 and whole >= fewest and counts == [full - column, *[full] * whole, column]
    return fits or whole >= max(10 if full else 100, 0.9 * (len(counts) - 2))
