"""Translates SQL in DuckDB's dialect into ordinary queries. The SQL text itself is never stored."""

from daskholdout._query.sql.statements import sql

__all__ = ["sql"]
