"""The errors for SQL that is not understood in full."""

from typing import Any

from sqlglot import exp

from daskholdout._arguments import shorten
from daskholdout.errors import QueryError

# Flags that sqlglot sets by itself for DuckDB, and that change nothing here.
_DIALECT_FLAGS = {
    "typed",
    "safe",
    "ignore_nulls",
    "is_nvl",
    "is_null",
    "casts_non_integer_decimals",
    "zero_start",
}


def refuse(node: Any, reason: str = "See the manual's SQL page for what is supported.") -> QueryError:
    return QueryError(f"The SQL {shorten(node.sql('duckdb'), 80)!r} is not supported. {reason}")


def only(node: exp.Expression, *understood: str) -> None:
    """Refuse a node that has any part but the `understood` ones, so that none is silently ignored."""
    if any(value for name, value in node.args.items() if name not in (*understood, *_DIALECT_FLAGS)):
        raise refuse(node)
