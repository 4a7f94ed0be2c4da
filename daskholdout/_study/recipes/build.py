"""From a query to its recipe: one term, or one for each group."""

import json
from collections.abc import Callable
from typing import Any

from daskholdout._engine.measures import MAX_GROUPS
from daskholdout._query.decisions import LOWER_IS_BETTER, grouping
from daskholdout._query.expr import Expr
from daskholdout._query.query import DEFAULT, Options, Query
from daskholdout._query.typecheck import NUMBERS
from daskholdout._study.facts import Facts, Pending
from daskholdout._study.recipes import classification, descriptions, regression
from daskholdout._study.recipes.pairing import paired
from daskholdout._study.recipes.rows import Group, Rows, each, group_conditions, group_name, moved
from daskholdout._study.terms import Grouped, Single, Term
from daskholdout._study.verdicts import Comparison, Gap, Gate, Ladder
from daskholdout.errors import QueryError

Recipe = Term | Grouped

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
        if facts.surveys_of_slices == surveys_before and isinstance(first, Single):
            return dict(zip(names, moved(first, conditions), strict=True))
    return _flatten(names, each(for_group, conditions))


def board_id(board: str, metric: Query | None = None) -> str:
    """Submissions compete only with those of the same metric on the same rows. Without one, the prefix."""
    where = metric._arguments.get("where") if metric else None
    return json.dumps(board) + (f" {metric._kind} {where.text if where else ''}" if metric else " ")


def _flatten(names: list[tuple[Any, ...]], recipes: list[Recipe]) -> Grouped:
    cells: Grouped = {}
    for name, recipe in zip(names, recipes, strict=True):
        cells |= (
            {name: recipe} if isinstance(recipe, Term) else {name + key: term for key, term in recipe.items()}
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


def _for_group(query: Query, facts: Facts, options: Options, group: Group) -> Recipe:
    kind, given = query._kind, query._arguments

    def inner(metric: Query) -> Term:
        term = _for_group(metric, facts, metric._options if options is DEFAULT else options, group)
        assert isinstance(term, Term)
        return term

    if kind in _METRICS:
        rows = _scope(query, facts, options)
        for condition in group:
            rows = rows.within(Expr(condition))
        recipe = _METRICS[kind](rows, **{name: value for name, value in given.items() if name not in _SCOPE})
        if options is not DEFAULT:
            _check_options(kind, options, recipe)
        return recipe
    if kind == "gate":
        return Gate(inner(given["metric"]), given.get("at_least", given.get("at_most")), "at_least" in given)
    if kind == "gap":
        cells = build(given["metric"], facts, options)
        assert isinstance(cells, dict)
        return Gap(
            ["/".join("null" if part is None else str(part) for part in key) for key in cells],
            [*cells.values()],
        )
    if kind == "compare":
        a, b = given["a"], given["b"]
        options = next(
            (chosen for chosen in (options, a._options, b._options) if chosen is not DEFAULT), DEFAULT
        )
        _check_options(kind, options, None)
        words = ("worse", "better") if a._kind in LOWER_IS_BETTER else ("better", "worse")
        difference = paired(Rows(facts, options), *each(inner, [a, b]))
        return Comparison(
            difference, *(("higher", "lower") if a._kind in ("mean", "rate", "quantile") else words)
        )
    metric = inner(given["metric"])
    if not isinstance(metric, Single) or metric.options._replace(tolerance=None) != DEFAULT:
        raise QueryError(
            "A leaderboard needs a metric that is one unweighted check, such as accuracy, F1, AUC or "
            "log loss. Its only option is tolerance, the step by which a submission must win."
        )
    return Ladder(
        metric, board_id(given["board"], given["metric"]), given["metric"]._kind not in LOWER_IS_BETTER
    )


def _check_options(kind: str, options: Options, recipe: Recipe | None) -> None:
    if options.guess is None and not options.tolerance and not options.margin:
        return
    for term in recipe.values() if isinstance(recipe, dict) else [recipe]:
        if not isinstance(term, Single) or not term.is_plain:
            raise QueryError(
                f"guess, tolerance and margin apply to a plain mean, and this {kind} is not one. "
                "For a narrower interval use precise=True."
            )
        low, high = term.range
        if options.guess is not None and not low <= options.guess <= high:
            raise QueryError(
                f"The guess {options.guess:g} is outside the range {low:g} to {high:g}. Change one of them."
            )
