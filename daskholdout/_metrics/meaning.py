"""What an analyst's expressions mean on one study's columns. Recipes take them as rewritten here."""

import datetime as dt
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from daskholdout._metrics.profile import Profile
from daskholdout._query import nodes, zones
from daskholdout._query.expr import Expr, as_node, when
from daskholdout._query.nodes import Node
from daskholdout._query.query import Spec

_LAST_DAY_OF_2037 = dt.datetime(2037, 12, 31, tzinfo=dt.UTC)
_PARTS = {*nodes.DATE_PARTS, *nodes.TIME_PARTS, "date", "time"}


def as_meant(query: Spec, profile: Profile) -> Spec:
    """The query with its expressions rewritten for this study. Its text, and so its key, stays the same."""
    if profile.as_in_format_1:
        return _mapped(query, _as_in_format_1(profile))
    singles = profile.singles
    if singles and (singles.columns or query.models or '"to_single"' in query.text):
        return _mapped(query, singles.rewritten)
    return query


def _mapped(value: Any, rewrite: Callable[[Node], Node]) -> Any:
    if isinstance(value, Node):
        return rewrite(value)
    if isinstance(value, Spec):
        given = {name: _mapped(each, rewrite) for name, each in value.arguments.items()}
        return replace(value, arguments=given)
    return tuple(_mapped(each, rewrite) for each in value) if type(value) is tuple else value


def _as_in_format_1(profile: Profile) -> Callable[[Node], Node]:
    """The meaning in format 1, which compared float32 exactly and had no daylight saving after 2037."""

    @cache
    def rewrite(node: Node) -> Node:
        if node.op in _PARTS and node.args[0].op == "col" and (zone := profile.types.of(node.args[0]).zone):
            moment, last = Expr(node.args[0]), _LAST_DAY_OF_2037
            frozen = moment.dt.convert_time_zone(last.astimezone(zones.zone(zone)).strftime("%z"))
            late, early = (Expr(nodes.call(node.op, as_node(each))) for each in (frozen, moment))
            return as_node(when(moment > last).then(late).otherwise(early))
        return nodes.with_operands(node, list(map(rewrite, node.args)))

    return rewrite
