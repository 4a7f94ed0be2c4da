"""Queries that differ only in `where=` share one run of their recipe, unless it looks at a slice's rows."""

from dataclasses import replace
from functools import partial

from daskholdout._mechanisms.statistics import Statistic
from daskholdout._metrics.build import Parts, screened
from daskholdout._metrics.left_out import Screen
from daskholdout._metrics.meaning import rewriter_for
from daskholdout._metrics.profile import IN_GROUP, DependsOnGroup, Profile
from daskholdout._metrics.rows import require_condition
from daskholdout._query.measures import Mean
from daskholdout._query.nodes import Node, chain, conjuncts, has_window
from daskholdout._query.query import Spec


def build(query: Spec, profile: Profile) -> Parts | None:
    """As `screened`, or None if the query needs a run of its own."""
    if (where := query.arguments.get("where")) is None or profile.has_units or has_window(where.text):
        return None
    # A query within this one may have the same slice.
    if len(around := tuple(query.text.split(f'"where":{where.text}'))) != 2:
        return None
    if rewrite := rewriter_for(query, profile):
        where = rewrite(where)
    require_condition(where, profile)
    if not (shared := profile.once(around, partial(_for_any_slice, query, profile))):
        return None
    screens = [Screen(_within(share, where), limit) for share, limit in shared.screens]
    return Parts([_within(shared.statistics[0], where)], None, screens)


def _for_any_slice(query: Spec, profile: Profile) -> Parts | None:
    """What the recipe gives with `IN_GROUP` in place of the slice."""
    if "by" in query.arguments:
        return None
    try:
        parts = screened(replace(query, arguments={**query.arguments, "where": IN_GROUP}), profile, True)
    except DependsOnGroup:
        return None
    statistics = [*parts.statistics, *(screen.share for screen in parts.screens)]
    return parts if parts.names is None and all(map(_is_of_any_slice, statistics)) else None


def _is_of_any_slice(statistic: Statistic) -> bool:
    """Whether it is one mean, and the slice is its first condition and has no other part in it."""
    mean = statistic.tree
    return (
        isinstance(mean, Mean)
        and conjuncts(mean.where)[:1] == (IN_GROUP,)
        and mean.text.count(IN_GROUP.text) == 1
    )


def _within(statistic: Statistic, where: Node) -> Statistic:
    value, general, *rest = statistic.tree
    for condition in general.args[1:]:
        where = chain("and", where, condition)
    return statistic.with_tree(Mean(value, where, *rest))
