"""Queries as frozen data: expressions, models and domains, read from Python, SQL or JSON."""

# Importing it registers its queries, which JSON may then name.
from daskholdout._query import decisions  # noqa: F401
