"""Queries as frozen data: expressions, statistics, models and domains, read from Python, SQL or JSON."""

# Importing these registers their queries, which JSON may then name.
from daskholdout._query import decisions, metrics, statistics  # noqa: F401
