"""The rows that a metric leaves out as null. A decision names them, and is withheld if they are many."""

from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import NamedTuple

from daskholdout._arguments import shorten
from daskholdout._core.scale import UNIT
from daskholdout._mechanisms.statistics import Statistic, joined
from daskholdout._metrics.rows import Rows
from daskholdout._query.expr import Expr
from daskholdout._query.measures import Mean
from daskholdout._query.nodes import Node
from daskholdout._query.printing import show
from daskholdout._query.query import DEFAULT, Query

# A row without a label is lost to every model alike. One without a prediction may be the model's own choice.
_MOST_UNLABELLED, _MOST_UNPREDICTED = 0.05, 0.01
_FIX = "so nothing is decided: exclude them with where=, or fill them in"
_NEW_GROUPS = (
    "the holdout has groups that the analyst's own rows lack, so nothing is decided: "
    "name the groups to gate with where="
)


class Screen(NamedTuple):
    """The share of some rows that are left out, and the most that a decision allows."""

    share: Statistic
    limit: float


def _nulls(metric: Query, rows: Rows) -> Iterator[tuple[Mean, float, str]]:
    given = {name: value for name, value in metric._arguments.items() if name not in ("where", "by")}
    weight = [given.pop("sample_weight")] if "sample_weight" in given else []
    first, *outputs = [
        node
        for value in given.values()
        for node in (value if type(value) is tuple else [value])
        if isinstance(node, Node)
    ]
    for nodes, limit in (([first, *weight], _MOST_UNLABELLED), (outputs, _MOST_UNPREDICTED)):
        if nodes := [node for node in nodes if not node.never_null]:
            is_null = reduce(or_, [Expr(node).is_null() for node in nodes])
            is_null = is_null & Expr(first).is_not_null() if limit == _MOST_UNPREDICTED else is_null
            named = shorten(" or ".join(map(show, nodes[:2])), 80).replace("; ", ", ")
            yield Mean(is_null._node, rows.where, UNIT), limit, named


def foretold(metric: Query, rows: Rows) -> tuple[str | None, str | None]:
    """By the guessing split: a note on the rows that are left out, or why they forbid a decision."""
    nulls, notes, reasons = list(_nulls(metric, rows)), [], []
    for (_, limit, named), share in zip(nulls, rows.facts.guesses([each[0] for each in nulls]), strict=True):
        said = f"{named} is null on {float(f'{100 * share:.2g}'):g}% of the analyst's own rows"
        if share > limit:
            reasons.append(f"{said}, {_FIX}")
        elif share > 0:
            notes.append(f"{said}, which are left out")
    return joined(*notes), joined(*reasons)


def screens(metric: Query, rows: Rows) -> list[Screen]:
    notes = "{} is null on over {:.0%} of the holdout's rows, " + _FIX
    return [
        Screen(Statistic(mean, UNIT, DEFAULT, note=notes.format(named, limit)), limit)
        for mean, limit, named in _nulls(metric, rows)
    ]


def screen_for_groups(is_new: Expr, rows: Rows) -> Screen:
    # The limit is far below one row, and above the rounding of none.
    return Screen(Statistic(Mean(is_new._node, rows.where, UNIT), UNIT, DEFAULT, note=_NEW_GROUPS), 1e-11)
