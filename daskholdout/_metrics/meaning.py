"""What an analyst's expressions mean on one study's columns. Recipes take them as rewritten here."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from daskholdout._metrics.profile import Profile
from daskholdout._query.nodes import Node
from daskholdout._query.query import Spec


def as_meant(query: Spec, profile: Profile) -> Spec:
    """The query with its expressions rewritten for this study. Its text, and so its key, stays the same."""
    return _mapped(query, rewrite) if (rewrite := rewriter_for(query, profile)) else query


def rewriter_for(query: Spec, profile: Profile) -> Callable[[Node], Node] | None:
    singles = profile.singles
    if singles and (singles.columns or query.models or '"to_single"' in query.text):
        return singles.rewritten
    return None


def _mapped(value: Any, rewrite: Callable[[Node], Node]) -> Any:
    if isinstance(value, Node):
        return rewrite(value)
    if isinstance(value, Spec):
        given = {name: _mapped(argument, rewrite) for name, argument in value.arguments.items()}
        return replace(value, arguments=given)
    return tuple(_mapped(item, rewrite) for item in value) if type(value) is tuple else value
