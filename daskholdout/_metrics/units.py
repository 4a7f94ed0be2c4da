"""With `unit=`, a mean over rows is a ratio of two means over units: of their totals, and of their rows.

With a guess g of the mean, it is g + E[total of (x - g)] / E[rows]. That numerator is near 0, so an error in
the number of rows hardly counts.
"""

import math
from dataclasses import replace
from functools import partial

from daskholdout._mechanisms.statistics import Statistic, Tree, leaves, with_leaves
from daskholdout._metrics.profile import each, together
from daskholdout._metrics.rows import Rows, both_known
from daskholdout._query import nodes
from daskholdout._query.expr import Expr, as_node, lit
from daskholdout._query.measures import Mean

_UNITS_MOVED = (
    "the holdout has units unlike any of train and validation, and the interval was widened to cover them"
)
_LEAST_PART_IF_OPEN = 1e-3


def counting_units(statistic: Statistic, rows: Rows) -> Statistic:
    """The same statistic, made of means over independent units."""
    of_rows = [leaf for leaf in leaves(statistic.tree) if isinstance(leaf, Mean) and not leaf.of_units]
    if not of_rows or statistic.is_zero:
        return statistic
    built = each(lambda mean: rows.profile.once(("in units", mean), partial(_ratio, mean, rows)), of_rows)
    ratios = dict(zip(of_rows, built, strict=True))
    tree = with_leaves(statistic.tree, lambda leaf: ratios.get(leaf, leaf))
    return replace(statistic, tree=tree, if_moved=statistic.if_moved or _UNITS_MOVED)


def _ratio(mean: Mean, rows: Rows) -> Tree:
    rows, (low, high), value = Rows(rows.profile, rows.options, mean.where), mean.range, mean.value
    # The points of a curve compare one score, so they can share their number of rows.
    if value.op in nodes.COMPARISONS and value.args[1].op == "lit" and value.args[1].never_null:
        value = value.args[0]
    guesses, count = together(
        lambda: rows.profile.guesses([mean]),
        lambda: rows.profile.once(("rows with", value, mean.where), partial(_count, rows, value)),
    )
    guess = low if math.isnan(guesses[0]) else min(max(guesses[0], low), high)
    least_part = _LEAST_PART_IF_OPEN if mean.is_open else 1.0
    rest = rows.measure(mean.number - guess, low - guess, high - guess, mean.is_open, least_part)
    return "add", guess, ("mul", rest._replace(difference_of="numbers"), ("inverse", ("minor", count)))


def _count(rows: Rows, value: nodes.Node) -> Mean:
    """The mean number of a unit's rows that have the value."""
    counted = both_known(lit(1.0), Expr(value))
    if rows.profile.have_nulls([value]):
        return rows.measure(counted, 0, 1)
    # All the values of a slice can then share the scan for a range.
    return rows.measure(lit(1.0), 0, 1)._replace(value=as_node(counted))
