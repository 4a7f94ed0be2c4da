"""A domain's queries as the matrix that the theory's functions take."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from daskholdout._arrays import Floats
from daskholdout._core.scale import U
from daskholdout._query.domain import Domain
from daskholdout._query.query import Query, spec_of
from daskholdout._theory.geometry import MAX_COUNTS
from daskholdout.errors import QueryError, UsageError

MAX_QUERIES = 10_000


def query_matrix(domain: Domain, queries: Mapping[Any, Query] | Iterable[Query]) -> Floats:
    """A row for each query and a column for each cell, the domain's last column varying fastest.

    An entry is the query's value in that cell, as a share of its range: 0 or 1 for a condition.

    Examples:
        >>> domain = dh.Domain({"age": dh.bins([30, 50])})
        >>> dh.theory.query_matrix(domain, domain.thresholds()).tolist()
        [[1.0, 0.0, 0.0, 0.0], [1.0, 1.0, 0.0, 0.0]]
    """
    from daskholdout._engine.domains import Points
    from daskholdout._mechanisms.settings import MultiplicativeWeights, Settings
    from daskholdout._metrics.build import build
    from daskholdout._metrics.profile import Pending, Profile
    from daskholdout._query.measures import Mean
    from daskholdout._query.typecheck import Types

    given = queries.values() if isinstance(queries, Mapping) else queries
    listed = list(given) if isinstance(given, Iterable) else [given]
    if not (isinstance(domain, Domain) and listed and all(isinstance(each, Query) for each in listed)):
        raise UsageError(
            "query_matrix takes a dh.Domain and some queries on it, such as domain.marginals(2)."
        )
    if len(listed) > MAX_QUERIES or len(listed) * domain.size > MAX_COUNTS:
        raise UsageError(
            f"The matrix would have {len(listed):,} queries by {domain.size:,} cells. The limit is "
            f"{MAX_QUERIES:,} queries and {MAX_COUNTS:,} entries. Give fewer queries, or a smaller domain."
        )
    schema = {axis.name: axis.dtype for axis in domain.axes}
    points, means = Points(domain, schema), []
    settings = Settings(MultiplicativeWeights(domain, tolerance=0.5), 0, 0.5, {"holdout": 1}, "", "", None)
    profile = Profile(Types(schema), settings, settings.sizes, None, ())
    for query in listed:
        try:
            parts = build(spec_of(query), profile, groups_together=False)
            statistics, names = parts.statistics, parts.names
        except Pending:
            statistics, names = [], None
        statistic = statistics[0] if statistics else None
        if not (statistic and not names and statistic.is_plain and isinstance(statistic.tree, Mean)):
            raise QueryError(
                f"{query} is not one row of a matrix. Give dh.mean of a condition, "
                "or of a number with its range=, and no by=."
            )
        means.append(statistic.tree)
    return np.array([values / U for values in points.values(means)])
