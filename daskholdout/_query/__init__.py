"""Queries as frozen data: expressions, statistics, models and domains, read from Python, SQL or JSON."""
