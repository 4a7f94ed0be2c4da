"""From a query to its recipe: one statistic, or one for each group."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from daskholdout._engine.requests import MAX_GROUPS
from daskholdout._mechanisms.plans import digest
from daskholdout._mechanisms.statistics import Statistic
from daskholdout._query.decisions import grouping
from daskholdout._query.expr import Expr
from daskholdout._query.measures import Mean
from daskholdout._query.query import DEFAULT, Options, Query
from daskholdout._query.typecheck import NUMBERS
from daskholdout._study.facts import Facts, Pending, each
from daskholdout._study.recipes import classification, descriptions, regression
from daskholdout._study.recipes.gaps import gap
from daskholdout._study.recipes.pairing import cap_of, paired
from daskholdout._study.recipes.rows import Group, Grouped, Rows, group_conditions, group_name, moved
from daskholdout.errors import QueryError

Recipe = Statistic | Grouped

_SCOPE = ("where", "by", "sample_weight")
_MAX_PARTS = 10 * MAX_GROUPS
_METRICS: dict[str, Callable[..., Recipe]] = {
    name: getattr(module, name)
    for module, names in {
        descriptions: "mean rate quantile histogram",
        classification: "accuracy balanced_accuracy precision recall f1 false_positive_rate confusion_matrix "
        "log_loss brier_score roc_auc calibration_curve",
        regression: "mean_absolute_error mean_squared_error root_mean_squared_error r2",
    }.items()
    for name in names.split()
}


def build(query: Query, facts: Facts, options: Options = DEFAULT) -> Recipe:
    """Raises `Pending` until `facts` holds all that the query needs."""
    options = query._options if options is DEFAULT else options
    if query._kind == "select":
        recipes = each(lambda metric: build(metric, facts, options), query._arguments["metrics"])
        return _flatten([(name,) for name in query._arguments["names"]], recipes)
    if not (keys := grouping(query)):
        return _for_group(query, facts, options, ())
    groups = facts.groups(keys, _scope(_first_metric(query), facts, options).where)
    if not groups:
        raise QueryError("No row of train is in the slice, so there are no groups. Check the condition.")

    conditions = group_conditions(tuple(keys), tuple(groups))

    def for_group(group: Group) -> Recipe:
        recipe = _for_group(query, facts, options, group)
        _check_size(len(groups) * (len(recipe) if isinstance(recipe, dict) else 1))
        return recipe

    is_binned = any(key.op == "bin" for key in keys)
    names = [tuple(map(group_name, keys, group)) for group in groups] if is_binned else groups
    # Unless the first group's recipe looks at that group's own rows of train, it serves for all.
    surveys_before = facts.surveys_of_slices
    try:
        first = for_group(conditions[0])
    except Pending:
        if facts.surveys_of_slices == surveys_before:
            raise
    else:
        if (
            facts.surveys_of_slices == surveys_before
            and isinstance(first, Statistic)
            and isinstance(first.tree, Mean)
        ):
            return dict(zip(names, moved(first, conditions), strict=True))
    return _flatten(names, each(for_group, conditions))


def board_id(board: str, metric: Query | None = None) -> str:
    """Submissions compete only with those of the same metric on the same rows. Without one, the prefix."""
    where = metric._arguments.get("where") if metric else None
    return json.dumps(board) + (f" {metric._kind} {where.text if where else ''}" if metric else " ")


def family(query: Query, statistic: Statistic) -> bytes | None:
    """The same for one metric of different models on the same rows. A plain mean is of no model."""
    metric = _first_metric(query)
    if "label" not in metric._arguments or not statistic.is_single or statistic.options != DEFAULT:
        return None
    measure, is_difference = statistic.tree, statistic.span[0] < 0
    if query._kind == "ladder" or (is_difference and not isinstance(measure, Mean)):
        return None
    rows = metric._arguments["label"].text, measure.where and measure.where.text
    return digest(f"{metric._kind} {is_difference} {rows}")


def _flatten(names: list[tuple[Any, ...]], recipes: list[Recipe]) -> Grouped:
    cells: Grouped = {}
    for name, recipe in zip(names, recipes, strict=True):
        cells |= (
            {name: recipe}
            if isinstance(recipe, Statistic)
            else {name + key: statistic for key, statistic in recipe.items()}
        )
    _check_size(len(cells))
    return cells


def _check_size(parts: int) -> None:
    if parts > _MAX_PARTS:
        raise QueryError(f"The answer could have more than {_MAX_PARTS:,} parts. Use fewer groups.")


def _first_metric(query: Query) -> Query:
    return query if query._kind in _METRICS else _first_metric(next(iter(query._arguments.values())))


def _scope(metric: Query, facts: Facts, options: Options) -> Rows:
    where, weight = metric._arguments.get("where"), metric._arguments.get("sample_weight")
    if where:
        facts.types.expect(where, ["boolean"], "where=", "Give it a comparison, such as dh.col('age') > 30.")
    if weight:
        facts.types.expect(weight, NUMBERS, "sample_weight=")
    return Rows(facts, options, where, weight)


def _for_group(query: Query, facts: Facts, options: Options, group: Group, least_cap: float = 0.0) -> Recipe:
    kind, given = query._kind, query._arguments

    def inner(metric: Query, least_cap: float = 0.0) -> Statistic:
        statistic = _for_group(
            metric, facts, metric._options if options is DEFAULT else options, group, least_cap
        )
        assert isinstance(statistic, Statistic)
        return statistic

    if kind in _METRICS:
        rows = _scope(query, facts, options)
        rows.least_cap = least_cap
        for condition in group:
            rows = rows.within(Expr(condition))
        return _METRICS[kind](rows, **{name: value for name, value in given.items() if name not in _SCOPE})
    if kind == "gate":
        return inner(given["metric"])
    if kind == "gap":
        groups = build(given["metric"], facts, options)
        assert isinstance(groups, dict)
        return gap(
            Rows(facts, given["metric"]._options._replace(guess=None) if options is DEFAULT else options),
            groups,
        )
    if kind == "compare":
        sides = given["a"], given["b"]
        options = next(
            (each for each in (options, *(side._options for side in sides)) if each is not DEFAULT), DEFAULT
        )
        a, b = each(inner, sides)
        # With a cap of its own, a model that overfits would have its worst errors forgiven.
        if not facts.by_lectures_rule and cap_of(a) != cap_of(b):
            a, b = each(lambda side: inner(side, max(cap_of(a), cap_of(b))), sides)
        return paired(Rows(facts, options), a, b)
    metric = inner(given["metric"])
    if not metric.is_single or metric.options._replace(tolerance=None) != DEFAULT:
        raise QueryError(
            "A leaderboard needs a metric that is one unweighted check, such as accuracy, F1, AUC or "
            "log loss. Its only option is tolerance, the step by which a submission must win."
        )
    return metric


def check_options(kind: str, statistics: Iterable[Statistic]) -> None:
    for statistic in statistics:
        options = statistic.options
        if options is DEFAULT or kind == "ladder":
            continue
        if statistic.link is not None and (options.guess is not None or options.tolerance or options.margin):
            raise QueryError(
                f"guess, tolerance and margin do not apply to this {kind}, which is a function of a "
                "plain mean or a quantile. They do to a comparison of two. "
                "For a narrower interval use precise=True."
            )
        low, high = statistic.range
        if options.guess is not None and not low <= options.guess <= high:
            raise QueryError(
                f"The guess {options.guess:g} is outside the range {low:g} to {high:g}. Change one of them."
            )
