"""Queries and text from a command's arguments, a file or standard input."""

import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import daskholdout as dh
from daskholdout.errors import UsageError

QueryArguments = Annotated[list[str] | None, Argument(help="SQL, such as 'avg(x > 1)', or JSON.")]
QueryFile = Annotated[Path | None, Option(help="A file of SQL statements or JSON; - for standard input.")]
AtLeast = Annotated[float | None, Option(help="Make each query a gate with this floor.")]
AtMost = Annotated[float | None, Option(help="Make each query a gate with this ceiling.")]


def as_gates(queries: "list[dh.Query]", at_least: float | None, at_most: float | None) -> "list[dh.Query]":
    if at_least is None and at_most is None:
        return queries
    return [dh.gate(query, at_least=at_least, at_most=at_most) for query in queries]


def read_queries(texts: list[str] | None, file: Path | None) -> "list[dh.Query]":
    for text in texts or []:
        if re.fullmatch(r"-|[^()]*\.(sql|json|txt)", text, re.IGNORECASE):
            raise UsageError(f"{text} is not a query. To read queries from it, write --file {text}")
    return [
        query for text in [*(texts or []), *([read_text(file)] if file else [])] for query in _parse(text)
    ]


def read_text(file: Path) -> str:
    try:
        return sys.stdin.read() if str(file) == "-" else file.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot read {file} as UTF-8 text: {error}. Check the path and the file.") from None


def _parse(text: str) -> "list[dh.Query]":
    from daskholdout._query.decoding import parse_json
    from daskholdout._query.query import from_data

    if text.lstrip().startswith(("{", "[")):
        data = parse_json(text)
        return [from_data(each) for each in (data if isinstance(data, list) else [data])]
    from daskholdout._query.sql.statements import statements

    return [dh.sql(statement) for statement in statements(text)]
