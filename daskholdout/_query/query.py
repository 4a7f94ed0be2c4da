"""Queries: a kind of statistic and its arguments, frozen, with one canonical JSON form."""

from __future__ import annotations

import base64
import inspect
import json
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from daskholdout import _arguments as arguments
from daskholdout._arguments import shorten
from daskholdout._models.formats.model import Model
from daskholdout._query.decoding import FindModel, decode, parse_json
from daskholdout._query.expr import Expr, as_node
from daskholdout._query.nodes import Node, column
from daskholdout._query.printing import show
from daskholdout._query.registry import builders
from daskholdout.errors import QueryError

VERSION = 1


class Options(NamedTuple):
    """How the analyst wants a query checked."""

    guess: float | None = None
    tolerance: float | None = None
    margin: float | None = None
    precise: bool = False


DEFAULT = Options()


@dataclass(frozen=True, slots=True)
class Spec:
    """The contents of a query. Users hold it inside a `Query`, and the package reads it directly."""

    kind: str = field(compare=False)  # the name of its builder, such as "accuracy"
    arguments: Mapping[str, Any] = field(compare=False)  # nodes, specs, constants, and tuples of these
    options: Options = field(compare=False)
    label: str = field(compare=False)  # the query as it is printed
    text: str  # canonical JSON, with a hash in place of each model
    models: tuple[Model, ...] = field(compare=False)
    name: str | None = field(default=None, compare=False)  # the answer's name, unless the batch gives one

    def __str__(self) -> str:
        return self.label


@dataclass(frozen=True, repr=False)
class Query:
    """A question for the holdout, as a metric, a decision or `dh.sql` builds it. Pass it to `Study.ask`.

    A query is immutable, holds no rows and belongs to no study. Queries are equal if their JSON is.

    Examples:
        >>> query = dh.accuracy("label", "pred", by="region")
        >>> query
        <Query accuracy(label, pred, by=region)>
        >>> dh.Query.from_json(query.to_json()) == query
        True
        >>> print(dh.rate("label").using(margin=0.05).to_json())
        {"version":1,"query":"rate","condition":{"col":"label"},"margin":0.05}
    """

    _spec: Spec

    def __repr__(self) -> str:
        return f"<Query {self}>"

    def __str__(self) -> str:
        return self._spec.label

    def __reduce__(self) -> tuple[Any, ...]:
        return Query.from_json, (self.to_json(),)

    def using(
        self,
        *,
        guess: float | None = None,
        tolerance: float | None = None,
        margin: float | None = None,
        precise: bool = False,
    ) -> Query:
        """A copy with the options of `Study.ask`, so that each query of a batch can have its own."""
        if guess is None and tolerance is None and margin is None and precise is False:
            return self
        if not isinstance(precise, bool):
            raise QueryError(f"precise must be True or False, not {reprlib.repr(precise)}.")
        spec, old = self._spec, self._spec.options
        options = Options(
            old.guess if guess is None else arguments.finite("guess", guess, QueryError) + 0.0,
            old.tolerance if tolerance is None else arguments.positive("tolerance", tolerance, QueryError),
            old.margin if margin is None else arguments.positive("margin", margin, QueryError),
            old.precise or precise,
        )
        if options.margin and (options.tolerance or options.precise):
            raise QueryError("A margin chooses the tolerance itself. Drop margin, or tolerance and precise.")
        if options.precise and options.guess is not None:
            raise QueryError("A precise answer checks no guess. Drop one of guess and precise.")
        return named(make(spec.kind, options, **spec.arguments), spec.name)

    def to_json(self) -> str:
        """The canonical JSON, with the query's models inside it. Equal queries give equal text."""
        text, models = self._spec.text, self._spec.models
        if not models:
            return text
        encoded = {model.digest: base64.b64encode(model.to_bytes()).decode() for model in models}
        return f'{text[:-1]},"models":{json.dumps(encoded, sort_keys=True, separators=(",", ":"))}}}'

    @staticmethod
    def from_json(text: str | bytes) -> Query:
        """Read a query from JSON. It passes the same checks as one that is built in Python."""
        return from_data(parse_json(text))


def spec_of(query: Query) -> Spec:
    return query._spec


def named(query: Query, name: str | None) -> Query:
    return Query(replace(spec_of(query), name=name))


def operand(value: object) -> Node:
    """An argument of a metric as a node. Plain text names a column."""
    return column(value) if isinstance(value, str) else as_node(value)


def make(kind: str, options: Options = DEFAULT, /, **given: Any) -> Query:
    """Build a query from checked arguments, in the order of its builder's parameters. None is left out."""
    given = {name: value for name, value in given.items() if value is not None}
    fields = [f'"version":{VERSION},"query":"{kind}"']
    fields += [f'"{name}":{_spell(value)}' for name, value in sorted(given.items())]
    if options != DEFAULT:
        chosen = {
            name: value
            for name, value in options._asdict().items()
            if value is not None and value is not False
        }
        fields += [f'"{name}":{json.dumps(value)}' for name, value in chosen.items()]
    positional = builders()[kind].__code__.co_argcount
    shown = [
        _show(value) if at < positional else f"{name}={_show(value)}"
        for at, (name, value) in enumerate(given.items())
    ]
    label = shorten(f"{kind}({', '.join(shown)})", 300)
    text = f"{{{','.join(fields)}}}"
    return Query(Spec(kind, given, options, label, text, _models_of(given.values())))


def _models_of(values: Iterable[Any]) -> tuple[Model, ...]:
    models: list[Model] = []
    for value in values:
        if isinstance(value, Node | Spec):
            models += value.models
        elif isinstance(value, tuple):
            models += _models_of(value)
    return tuple(dict.fromkeys(models))


def _spell(value: Any) -> str:
    if isinstance(value, Node):
        # Without the wrapper, a constant would be read back as a setting or as a column's name.
        return f'{{"lit":{value.text}}}' if value.op == "lit" and value.text[0] != "{" else value.text
    if isinstance(value, Spec):
        return value.text
    if isinstance(value, tuple):
        return f"[{','.join(map(_spell, value))}]"
    return json.dumps(value)


def _show(value: Any) -> str:
    if isinstance(value, Node):
        return show(value)
    if isinstance(value, tuple):
        return _show(value[0]) if len(value) == 1 else shorten(f"({', '.join(map(_show, value))})", 80)
    return (
        f"{value:g}" if isinstance(value, float) else str(value) if isinstance(value, Spec) else repr(value)
    )


def from_data(data: Any, find_model: FindModel | None = None, depth: int = 0) -> Query:
    if not isinstance(data, dict) or not isinstance(data.get("query"), str):
        raise QueryError(
            'A query is an object such as {"query": "mean", "value": {"gt": [{"col": "x"}, 1]}}, '
            f"not {reprlib.repr(data)}."
        )
    given = dict(data)
    if "models" in given:
        find_model = decode_models(given.pop("models")).get
    if (version := given.pop("version", VERSION)) != VERSION:
        raise QueryError(
            f"The query has version {reprlib.repr(version)}, but this release reads {VERSION}. "
            "Upgrade daskholdout."
        )
    if (kind := given.pop("query")) not in builders():
        raise QueryError(
            f"There is no query {reprlib.repr(kind)}. {arguments.did_you_mean(kind, builders())}"
        )
    options = {name: given.pop(name) for name in Options._fields if name in given}
    parameters = inspect.signature(builders()[kind]).parameters
    if unknown := [name for name in given if name not in parameters]:
        hint = arguments.did_you_mean(unknown[0], [*parameters, *Options._fields])
        raise QueryError(f"The query {kind!r} has no field {reprlib.repr(unknown[0])}. {hint}")
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in given:
            raise QueryError(f"The query {kind!r} needs the field {name!r}.")
    return builders()[kind](
        **{name: _argument(value, find_model, depth + 1) for name, value in given.items()}
    ).using(**options)


def decode_models(encoded: Any) -> dict[str, Model]:
    try:
        models = [Model.from_bytes(base64.b64decode(data, validate=True)) for data in encoded.values()]
    except QueryError:
        raise
    except (AttributeError, TypeError, ValueError):
        raise QueryError('"models" must map each model\'s hash to its bytes in base64.') from None
    return {model.digest: model for model in models}


def _argument(data: Any, find_model: FindModel | None, depth: int) -> Any:
    if depth > 10:
        raise QueryError("The query's fields are nested too deeply. Flatten them.")
    if isinstance(data, list):
        return [_argument(item, find_model, depth + 1) for item in data]
    if isinstance(data, dict):
        return from_data(data, find_model, depth) if "query" in data else Expr(decode(data, find_model))
    return data
