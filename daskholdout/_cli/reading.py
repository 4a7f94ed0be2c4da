"""Queries and text from a command's arguments, a file or standard input."""

import re
import sys
from pathlib import Path

import daskholdout as dh
from daskholdout.errors import UsageError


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
