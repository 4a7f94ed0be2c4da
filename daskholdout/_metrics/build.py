"""Runs a query's recipe, which gives one statistic, or one for each group."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from daskholdout._core.scale import UNIT
from daskholdout._mechanisms.plans import digest
from daskholdout._mechanisms.statistics import Statistic, joined
from daskholdout._metrics import left_out
from daskholdout._metrics.classification import classes_averaged, is_averaged
from daskholdout._metrics.gaps import gap
from daskholdout._metrics.labels import MAX_CLASSES
from daskholdout._metrics.meaning import as_meant
from daskholdout._metrics.pairing import paired, shared_range
from daskholdout._metrics.profile import Pending, Profile, each, together
from daskholdout._metrics.rows import (
    Group,
    Grouped,
    Rows,
    for_each_group,
    group_conditions,
    group_name,
    is_in_no_group,
)
from daskholdout._query.decisions import grouping, levels
from daskholdout._query.expr import Expr
from daskholdout._query.measures import Mean
from daskholdout._query.nodes import literal
from daskholdout._query.query import DEFAULT, Spec
from daskholdout._query.registry import metrics
from daskholdout._query.requests import MAX_GROUPS
from daskholdout._query.typecheck import NUMBERS
from daskholdout.errors import QueryError

Built = Statistic | Grouped

_SCOPE = ("where", "by", "sample_weight")
_MAX_PARTS, _MAX_POINTS = 10 * MAX_GROUPS, 100_000
_DECIDING = ("gate", "compare", "ladder")


def build(query: Spec, profile: Profile) -> Built:
    """Turn a query into its statistics. Raises `Pending` until `profile` holds all that the query needs."""
    return _build(as_meant(query, profile), Rows(profile, DEFAULT, is_decided_on=query.kind in _DECIDING))


def _build(query: Spec, asked: Rows) -> Built:
    """`asked` is all rows, before `where=`. It carries the options of any decision around this query."""
    profile, asked = asked.profile, _with_options(asked, query)
    if query.kind == "select":
        recipes = each(lambda metric: _build(metric, asked), query.arguments["metrics"])
        return _flatten([(name,) for name in query.arguments["names"]], recipes)
    if not (keys := grouping(query)):
        return _for_group(query, asked, ())
    groups = profile.groups_to_report(keys, _scope(_first_metric(query), asked).where)
    if not groups:
        raise QueryError(
            "None of the analyst's own rows is in the slice, so there are no groups. Check the condition."
        )

    conditions = group_conditions(tuple(keys), tuple(groups))
    if len(groups) * MAX_CLASSES > _MAX_PARTS and not profile.as_in_format_1:
        _check_classes(_first_metric(query), asked, conditions)

    def for_group(group: Group) -> Built:
        recipe = _for_group(query, asked, group)
        parts = list(recipe.values()) if isinstance(recipe, dict) else [recipe]
        _check_size(len(groups) * len(parts))
        if parts and parts[0].is_read_off and len(groups) * len(parts) * len(parts[0].measures) > _MAX_POINTS:
            raise QueryError(f"It would take over {_MAX_POINTS:,} points on curves. Use fewer groups.")
        return recipe

    is_binned = any(key.op == "bin" for key in keys)
    written = [profile.singles.as_written(key) for key in keys] if is_binned and profile.singles else keys
    names = [tuple(map(group_name, written, group)) for group in groups] if is_binned else groups
    # Unless the first group's recipe looks at that group's own rows of train, it serves for all.
    reads_before = profile.reads_of_slices
    try:
        first = for_group(conditions[0])
    except Pending:
        if profile.reads_of_slices == reads_before:
            raise
    else:
        if (
            profile.reads_of_slices == reads_before
            and isinstance(first, Statistic)
            and isinstance(first.tree, Mean)
        ):
            return dict(zip(names, for_each_group(first, conditions), strict=True))
    return _flatten(names, each(for_group, conditions))


def screens(query: Spec, profile: Profile, parts: Iterable[Statistic]) -> list[left_out.Screen]:
    """The checks that must precede a decision: whether the holdout has too many rows that it leaves out."""
    if query.kind not in _DECIDING or profile.by_lectures_rule or all(part.left_out for part in parts):
        return []
    query, rows = as_meant(query, profile), Rows(profile, DEFAULT)
    found = [
        screen for metric in _metrics_in(query) for screen in left_out.screens(metric, _scope(metric, rows))
    ]
    if query.kind == "gate" and (keys := grouping(query)):
        rows = _scope(_first_metric(query), rows)
        conditions = group_conditions(
            tuple(keys), tuple(groups := profile.groups_to_report(keys, rows.where))
        )
        sizes = [Mean(literal(True), _within(rows, group).where, UNIT) for group in conditions]
        # Screen for groups that only the holdout has, unless a known group is tiny. Then the gate cannot
        # pass anyway, and new groups are likely, so the screen is not worth its price.
        if profile.is_sure_of_rows(sizes):
            found.append(left_out.screen_for_groups(is_in_no_group(keys, groups), rows))
    return found


def board_id(board: str, metric: Spec | None = None, better: str | None = None) -> str:
    """A leaderboard's key, so that submissions compete only on the same metric and rows.

    Without a metric, it is the prefix that all of the board's keys share.
    """
    if metric is None:
        return json.dumps(board) + " "
    given = metric.arguments
    settings = [f" {each}" for each in levels(metric).values()]
    settings += [" lower"] * (better == "lower" and metrics()[metric.kind].better is None)
    where = given["where"].text if "where" in given else ""
    return f"{json.dumps(board)} {metric.kind} {where}{''.join(settings)}"


def family(query: Spec, statistic: Statistic) -> bytes | None:
    """A key that one metric of different models on the same rows shares. A plain mean has none."""
    metric = _first_metric(query)
    if "label" not in metric.arguments or not statistic.is_single or statistic.options != DEFAULT:
        return None
    measure, is_difference = statistic.tree, statistic.span[0] < 0
    if query.kind == "ladder" or (is_difference and not isinstance(measure, Mean)):
        return None
    rows = metric.arguments["label"].text, measure.where and measure.where.text
    return digest(f"{metric.kind} {is_difference} {rows}")


def _flatten(names: list[tuple[Any, ...]], built: list[Built]) -> Grouped:
    parts: Grouped = {}
    for name, one in zip(names, built, strict=True):
        parts |= (
            {name: one}
            if isinstance(one, Statistic)
            else {name + key: statistic for key, statistic in one.items()}
        )
    _check_size(len(parts))
    return parts


def _check_size(parts: int) -> None:
    if parts > _MAX_PARTS:
        raise QueryError(f"The answer could have more than {_MAX_PARTS:,} parts. Use fewer groups.")


def _check_classes(metric: Spec, asked: Rows, groups: Sequence[Group]) -> None:
    """Refuse an average whose classes times its groups pass the limit on parts.

    Classes are counted for ever more groups at a time, so that the refusal comes early.
    """
    if not is_averaged(metric):
        return
    rows, parts, done = _scope(metric, asked), 0, 0
    while batch := groups[done : 2 * done + _MAX_PARTS // MAX_CLASSES + 1]:
        counts = each(lambda group: classes_averaged(metric, _within(rows, group)), batch)
        parts, done = parts + sum(counts), done + len(batch)
        if parts > _MAX_PARTS:
            raise QueryError(
                f"The answer would have more than {_MAX_PARTS:,} parts, one for each class in each group. "
                "Use fewer groups, or merge classes."
            )


def _metrics_in(query: Spec) -> Iterator[Spec]:
    if query.kind in metrics():
        yield query
    for inner in query.arguments.values():
        yield from _metrics_in(inner) if isinstance(inner, Spec) else ()


def _first_metric(query: Spec) -> Spec:
    return next(_metrics_in(query))


def _with_options(asked: Rows, *queries: Spec) -> Rows:
    """Apply a query's options, unless a query that encloses it has its own."""
    if asked.options is DEFAULT:
        for query in queries:
            if query.options is not DEFAULT:
                return replace(asked, options=query.options)
    return asked


def _scope(metric: Spec, asked: Rows) -> Rows:
    where = metric.arguments.get("where")
    weight = metric.arguments.get("sample_weight")
    types = asked.profile.types
    if where:
        types.expect(where, ["boolean"], "where=", "Give it a comparison, such as dh.col('age') > 30.")
    if weight:
        types.expect(weight, NUMBERS, "sample_weight=")
    return replace(asked, where=where, own_where=where, weight=weight) if where or weight else asked


def _within(rows: Rows, group: Group) -> Rows:
    for condition in group:
        rows = rows.within(Expr(condition))
    return rows


def _for_group(query: Spec, asked: Rows, group: Group) -> Built:
    kind, given, asked = query.kind, query.arguments, _with_options(asked, query)
    if kind in metrics():
        return _metric(query, _within(_scope(query, asked), group))
    if kind == "gate":
        return _for_group(given["metric"], asked, group)
    if kind == "gap":
        return _gap(given["metric"], asked)
    if kind == "compare":
        return _compare(given["a"], given["b"], asked, group)
    metric = _for_group(given["metric"], asked, group)
    assert isinstance(metric, Statistic)
    if not metric.is_single or metric.options._replace(tolerance=None) != DEFAULT:
        raise QueryError(
            "A leaderboard needs a metric that is one unweighted mean or AUC, such as accuracy, F1 or a "
            "loss. Its only option is tolerance, the step by which a submission must win."
        )
    if metric.left_out and not asked.profile.as_in_format_1:
        raise QueryError(f"It cannot be ranked: {metric.left_out}.")
    return metric


def _metric(query: Spec, rows: Rows) -> Built:
    given = {name: value for name, value in query.arguments.items() if name not in _SCOPE}
    if not rows.is_decided_on:
        return metrics()[query.kind].recipe(rows, **given)
    recipe, caution = together(
        lambda: metrics()[query.kind].recipe(rows, **given), lambda: left_out.caution(query, rows)
    )
    note, reason = caution
    for part in recipe.values() if isinstance(recipe, dict) else [recipe]:
        part.note, part.left_out = joined(part.note, note), reason
    return recipe


def _gap(metric: Spec, asked: Rows) -> Statistic:
    groups, keys, rows = _build(metric, asked), grouping(metric), _scope(_first_metric(metric), asked)
    assert isinstance(groups, dict)
    options = metric.options._replace(guess=None) if asked.options is DEFAULT else asked.options
    is_new = is_in_no_group(keys, asked.profile.groups_to_report(keys, rows.where))
    return gap(Rows(asked.profile, options, rows.where), groups, is_new)


def _compare(a: Spec, b: Spec, asked: Rows, group: Group) -> Built:
    asked = replace(_with_options(asked, a, b), is_compared=True)
    first, second = each(lambda side: _for_group(side, asked, group), (a, b))
    if isinstance(first, dict) and isinstance(second, dict):
        if first.keys() != second.keys():
            raise QueryError("compare needs curves with the same points. Give both the same ones.")
        return dict(zip(first, each(lambda key: paired(asked, first[key], second[key]), first), strict=True))
    assert isinstance(first, Statistic) and isinstance(second, Statistic)
    # With a cap of its own, a model that overfits would have its worst errors forgiven.
    if asked.profile.covers_clipping and not asked.shared and (shared := shared_range(first, second)):
        return _compare(a, b, replace(asked, shared=shared), group)
    return paired(asked, first, second)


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
