"""Runs a query's recipe, which gives one statistic, or one for each group."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain
from typing import Any

from daskholdout import _interruption
from daskholdout._core.scale import UNIT
from daskholdout._mechanisms.plans import digest
from daskholdout._mechanisms.statistics import Statistic, joined
from daskholdout._metrics import left_out
from daskholdout._metrics.classification import classes_averaged, is_averaged
from daskholdout._metrics.gaps import gap
from daskholdout._metrics.labels import MAX_CLASSES
from daskholdout._metrics.meaning import as_meant
from daskholdout._metrics.pairing import paired, shared_range
from daskholdout._metrics.profile import IN_GROUP, DependsOnGroup, Pending, Profile, each, together
from daskholdout._metrics.rows import (
    Grouped,
    Rows,
    group_name,
    is_in_no_group,
)
from daskholdout._metrics.units import counting_units
from daskholdout._query.decisions import grouping
from daskholdout._query.expr import Expr
from daskholdout._query.measures import Group, Grouping, Mean, group_conditions
from daskholdout._query.nodes import call, conjuncts, has_window, literal
from daskholdout._query.query import DEFAULT, Spec
from daskholdout._query.registry import metrics
from daskholdout._query.requests import MAX_GROUPS
from daskholdout.errors import QueryError

Built = Statistic | Grouped

_SCOPE = {"where", "by", "sample_weight"}
_MAX_PARTS, _MAX_POINTS = 10 * MAX_GROUPS, 100_000
_DECIDING = ("gate", "compare", "ladder")


@dataclass(slots=True)
class Parts:
    """A query's statistics, and the names of its answer's parts if it has any.

    There is a name for each statistic, or for each of its groups.
    """

    statistics: list[Statistic]
    names: Sequence[tuple[Any, ...]] | None = None
    screens: Sequence[left_out.Screen] = ()


def build(query: Spec, profile: Profile, groups_together: bool) -> Parts:
    """Turn a query into its statistics. Raises `Pending` until `profile` holds all that the query needs.

    With `groups_together`, one statistic stands for all the groups of a mean wherever that is possible.
    """
    return _of_query(as_meant(query, profile), profile, groups_together)


def screened(query: Spec, profile: Profile, groups_together: bool) -> Parts:
    """As `build`, with the screens."""
    query = as_meant(query, profile)
    if not (query.kind in _DECIDING or '"label":' in query.text or '"sample_weight":' in query.text):
        return _of_query(query, profile, groups_together)
    parts, screens = together(
        partial(_of_query, query, profile, groups_together), partial(_screens, query, profile)
    )
    return Parts(parts.statistics, parts.names, screens)


def _of_query(query: Spec, profile: Profile, groups_together: bool) -> Parts:
    if has_window(query.text):
        profile.require_units("dh.unit_size() counts the rows of a unit")
    rows = Rows(profile, DEFAULT, None, None, None, query.kind in _DECIDING)
    if not profile.has_units:
        return _build(query, rows, groups_together)
    # Counting units takes several more scans, after each of which this runs again.
    parts = profile.once(("over rows", query.text), partial(_build, query, rows, groups_together=False))
    return Parts(each(partial(counting_units, rows=rows), parts.statistics), parts.names)


def _build(query: Spec, asked: Rows, groups_together: bool) -> Parts:
    """`asked` is all rows, before `where=`. It carries the options of any decision around this query."""
    if "by" not in query.arguments and query.kind in metrics():
        return _as_parts(_of_metric(query, asked))
    return _in_parts(query, asked, groups_together)


def _in_parts(query: Spec, asked: Rows, groups_together: bool) -> Parts:
    profile, asked = asked.profile, _with_options(asked, query)
    if query.kind == "select":
        selected = each(lambda metric: _build(metric, asked, groups_together), query.arguments["metrics"])
        return _flatten([(name,) for name in query.arguments["names"]], selected)
    if not (keys := grouping(query)):
        return _as_parts(_for_group(query, asked, ()))
    by = profile.grouping(keys, asked.scoped(_first_metric(query)).where)
    if not (groups := by.groups):
        raise QueryError(
            "None of the analyst's own rows is in the slice, so there are no groups. Check the condition."
        )
    names: Sequence[tuple[Any, ...]] = groups
    if any(key.op == "bin" for key in keys):
        written = [profile.singles.as_written(key) for key in keys] if profile.singles else keys
        names = [tuple(map(group_name, written, group)) for group in groups]
    if groups_together and (statistic := _for_all_groups(query, asked, by)):
        return Parts([statistic], names)
    conditions = group_conditions(by)
    if len(groups) * MAX_CLASSES > _MAX_PARTS:
        _check_classes(_first_metric(query), asked, conditions)

    def for_group(group: Group) -> Parts:
        _interruption.check()
        parts = _as_parts(_for_group(query, asked, group))
        _check_size(count := len(groups) * len(parts.statistics))
        if any(
            first.is_read_off and count * len(first.measures) > _MAX_POINTS for first in parts.statistics[:1]
        ):
            raise QueryError(f"It would take over {_MAX_POINTS:,} points on curves. Use fewer groups.")
        return parts

    return _flatten(names, each(for_group, conditions))


def _for_all_groups(query: Spec, asked: Rows, by: Grouping) -> Statistic | None:
    """One statistic for all groups, if the recipe gives a mean without looking at a group's own rows."""
    try:
        statistic = _for_group(query, asked, (IN_GROUP,))
    except DependsOnGroup:
        return None
    if not (isinstance(statistic, Statistic) and isinstance(statistic.tree, Mean)):
        return None
    others = [condition for condition in conjuncts(statistic.tree.where) if condition != IN_GROUP]
    where = call("and", *others) if len(others) > 1 else others[0] if others else None
    statistic.tree = statistic.tree._replace(where=where, by=by)
    return statistic


def _screens(query: Spec, profile: Profile) -> list[left_out.Screen]:
    """The checks that must precede an answer: whether the holdout has too many rows that it leaves out."""
    rows = Rows(profile, DEFAULT, None, None, None, query.kind in _DECIDING)
    of_metrics = each(lambda metric: left_out.screens(metric, rows.scoped(metric)), _metrics_in(query))
    screens = list(chain(*of_metrics))
    if query.kind == "gate" and (keys := grouping(query)):
        rows = rows.scoped(_first_metric(query))
        by = profile.grouping(keys, rows.where)
        sizes = [Mean(literal(True), _within(rows, group).where, UNIT) for group in group_conditions(by)]
        # Screen for groups that only the holdout has, unless a known group is tiny. Then the gate cannot
        # pass anyway, and new groups are likely, so the screen is not worth its price.
        if profile.is_sure_of_rows(sizes):
            screens.append(left_out.screen_for_groups(is_in_no_group(keys, by.groups), rows))
    if not profile.has_units:
        return screens
    return each(lambda screen: screen._replace(share=counting_units(screen.share, rows)), screens)


def family(query: Spec) -> str | None:
    """A name that one metric of different models on the same rows shares. A plain mean has none."""
    if '"label":' not in query.text or "label" not in (metric := _first_metric(query)).arguments:
        return None
    rows = metric.arguments["label"].text, "where" in metric.arguments and metric.arguments["where"].text
    return _family_name(metric.kind, "compare" in query.text, rows)


@lru_cache(maxsize=64)
def _family_name(kind: str, is_compared: bool, rows: tuple[object, ...]) -> str:
    return digest(f"{kind} {is_compared} {rows}").hex()[:12]


def _as_parts(built: Built) -> Parts:
    return Parts([built]) if isinstance(built, Statistic) else Parts(list(built.values()), list(built))


def _flatten(names: Sequence[tuple[Any, ...]], built: list[Parts]) -> Parts:
    statistics = [statistic for parts in built for statistic in parts.statistics]
    pairs = zip(names, built, strict=True)
    longer = [name + own for name, parts in pairs for own in ([()] if parts.names is None else parts.names)]
    _check_size(len(longer))
    return Parts(statistics, longer)


def _check_size(parts: int) -> None:
    if parts > _MAX_PARTS:
        raise QueryError(f"The answer could have more than {_MAX_PARTS:,} parts. Use fewer groups.")


def _check_classes(metric: Spec, asked: Rows, groups: Sequence[Group]) -> None:
    """Refuse an average whose classes times its groups pass the limit on parts.

    Classes are counted for ever more groups at a time, so that the refusal comes early.
    """
    if not is_averaged(metric):
        return
    rows, parts, done = asked.scoped(metric), 0, 0
    while batch := groups[done : 2 * done + _MAX_PARTS // MAX_CLASSES + 1]:
        counts = each(lambda group: classes_averaged(metric, _within(rows, group)), batch)
        parts, done = parts + sum(counts), done + len(batch)
        if parts > _MAX_PARTS:
            raise QueryError(
                f"The answer would have more than {_MAX_PARTS:,} parts, one for each class in each group. "
                "Use fewer groups, or merge classes."
            )


def _metrics_in(query: Spec) -> list[Spec]:
    if query.kind in metrics():
        return [query]
    given = [each if type(each) is tuple else (each,) for each in query.arguments.values()]
    return [metric for inner in chain(*given) if isinstance(inner, Spec) for metric in _metrics_in(inner)]


def _first_metric(query: Spec) -> Spec:
    return _metrics_in(query)[0]


def _with_options(asked: Rows, *queries: Spec) -> Rows:
    """Apply a query's options, unless a query that encloses it has its own."""
    if asked.options is DEFAULT:
        for query in queries:
            if query.options is not DEFAULT:
                return replace(asked, options=query.options)
    return asked


def _within(rows: Rows, group: Group) -> Rows:
    for condition in group:
        rows = rows.within(Expr(condition))
    return rows


def _for_group(query: Spec, asked: Rows, group: Group) -> Built:
    if query.kind in metrics():
        return _of_metric(query, asked, group)
    kind, given, asked = query.kind, query.arguments, _with_options(asked, query)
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
    if metric.left_out:
        raise QueryError(f"It cannot be ranked: {metric.left_out}.")
    return metric


def _of_metric(query: Spec, asked: Rows, group: Group = ()) -> Built:
    rows = (asked if query.options is DEFAULT else _with_options(asked, query)).scoped(query)
    rows = _within(rows, group) if group else rows
    try:
        built = _metric(query, rows)
    except Pending:
        left_out.caution(query, rows)  # so that one scan serves both
        raise
    return _cautioned(built, [caution]) if (caution := left_out.caution(query, rows)) else built


def _metric(query: Spec, rows: Rows) -> Built:
    given = query.arguments
    if not _SCOPE.isdisjoint(given):
        given = {name: value for name, value in given.items() if name not in _SCOPE}
    built: Built = metrics()[query.kind].recipe(rows, **given)
    return built


def _cautioned(built: Built, cautions: Sequence[left_out.Caution | None]) -> Built:
    if caution := left_out.all_of(cautions):
        for part in _as_parts(built).statistics:
            part.note = joined(part.note, caution.note)
            part.left_out = caution.reason
    return built


def _gap(metric: Spec, asked: Rows) -> Statistic:
    parts = _build(metric, asked, groups_together=False)
    keys, rows = grouping(metric), asked.scoped(_first_metric(metric))
    options = metric.options._replace(guess=None) if asked.options is DEFAULT else asked.options
    is_new = is_in_no_group(keys, asked.profile.groups_to_report(keys, rows.where))
    return gap(
        Rows(asked.profile, options, rows.where),
        dict(zip(parts.names or (), parts.statistics, strict=True)),
        is_new,
    )


def _compare(a: Spec, b: Spec, asked: Rows, group: Group) -> Built:
    asked = _with_options(asked, a, b)
    common = left_out.both_predicted(a, b)
    in_common = (*group, common) if common else group

    def sides(shared: Mean | None, is_weighted: bool = True) -> list[Parts]:
        def side(metric: Spec) -> Parts:
            rows = _within(asked.scoped(metric), in_common)
            rows = replace(rows, shared=shared, weight=rows.weight if is_weighted else None)
            return _as_parts(_metric(metric, rows))

        return each(side, (a, b))

    def difference() -> Built:
        # With a cap of its own, a model that overfits would have its worst errors forgiven.
        is_clipped = a.kind == "mean" or "cap" in (metrics()[a.kind].builder.__kwdefaults__ or ())
        clipped = [parts.statistics[0] for parts in sides(None, is_weighted=False)] if is_clipped else None
        first, second = sides(shared_range(*clipped) if clipped else None)
        if first.names != second.names:
            raise QueryError("compare needs curves with the same points. Give both the same ones.")
        pairs = zip(first.statistics, second.statistics, strict=True)
        parts = each(lambda pair: paired(_within(asked, in_common), *pair), pairs)
        return parts[0] if first.names is None else dict(zip(first.names, parts, strict=True))

    def caution(metric: Spec) -> left_out.Caution | None:
        return left_out.caution(metric, _within(asked.scoped(metric), group))

    return _cautioned(*together(difference, lambda: each(caution, (a, b))))


def check_options(kind: str, statistics: Iterable[Statistic]) -> None:
    for statistic in statistics:
        options = statistic.options
        if options is DEFAULT or kind == "ladder" or statistic.is_zero:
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
