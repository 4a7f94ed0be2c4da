"""Searches the guessing split for slices on which a metric is weak. It reads no holdout.

A metric is close to a weighted sum of means over rows. One grouped scan of those means gives a score test for
every slice at once. The best slice is taken, and the search starts again without its rows, so that the next
is another weakness and not a neighbour of the first.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations
from operator import and_
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_ndtr

from daskholdout import _interruption
from daskholdout._answers.selection import Suspect
from daskholdout._arguments import did_you_mean
from daskholdout._arrays import Floats
from daskholdout._core import formulas
from daskholdout._core.scale import UNIT, U
from daskholdout._mechanisms.statistics import Statistic, Tree, compile_tree, with_leaves
from daskholdout._metrics.build import build
from daskholdout._metrics.profile import Pending, Profile
from daskholdout._query.expr import Expr, as_node, col, unit_size
from daskholdout._query.measures import Grouping, Mean, Measure, Ranking
from daskholdout._query.nodes import Node, call, columns_in, literal
from daskholdout._query.query import Spec
from daskholdout._query.requests import Distribution, Extent, Groups
from daskholdout._study import answering, slice_axes, slices
from daskholdout._study.batch import Batch, Search
from daskholdout._study.scanner import Scanner
from daskholdout._study.slice_axes import Axis
from daskholdout._study.state import State
from daskholdout.errors import QueryError, UsageError

_LEAST_ROWS, _MOST_SHARE = 30, 2 / 3  # of a slice
_MOST_MEANS = 64
_PAIRED_VALUES = 10  # the commonest of a column
_MOST_CODES = 200  # an integer with no more values may be a category
_MOST_PAIRED_SUMS, _MOST_PAIRED_ROWS = 500, 10**8  # of one scan: pairs times means, and that times rows
_SCORE_BINS = 32
# The first slice is worth asking about even if it is more likely chance than not.
_LEAST_FIRST_EVIDENCE, _LEAST_EVIDENCE, _SURE_EVIDENCE = -2, 1, 4
_LEAST_Z = 2
_ROUNDING = 1e-6  # in a unit's total over many rows
_LEAST_BETWEEN_UNITS = 0.99  # of a column's variance, for it to describe whole units


class _Term(NamedTuple):
    mean: Mean
    weakness: float  # how much weaker the metric is for each share of its range that the mean rises
    is_needed: bool  # whether the metric has no value without its rows
    design_effect: float  # how many times its variance is that of independent rows


class _Candidate(NamedTuple):
    evidence: float  # minus the log of the number of such slices that chance alone would give
    axes: Sequence[Axis]
    places: Sequence[int]

    @property
    def condition(self) -> Expr:
        return reduce(and_, (axis.condition(at) for axis, at in zip(self.axes, self.places, strict=True)))


def search(batch: Batch, wanted: Search, state: State, scanner: Scanner) -> list[Suspect]:
    """The weak slices of the batch's one query, strongest first."""
    if not state.settings.is_default:
        name = type(state.settings.mechanism).__name__
        raise UsageError(f"A {name} cannot search for slices. Name them yourself, with by= or where=.")
    if len(batch.queries) != 1:
        raise UsageError(f"Slices are found for one query at a time, not for {len(batch.queries)}.")
    [query] = batch.queries
    names = _columns(query, wanted.columns, state)
    scanner.begin()
    scanner.predictions.admit(batch.queries, answering.questions_of(batch))
    searcher = _Searcher(query, slices.direction(query, wanted.better), state, scanner)
    single, paired = searcher.axes(names)
    if searcher.ranks_within_units:
        # A slice that cuts through units would rank other lists, which the search knows nothing of.
        kept = searcher.of_whole_units(list(paired.values()))
        if wanted.columns and (cut := [name for name in paired if name not in kept]):
            raise QueryError(
                f"The column {cut[0]!r} varies within a unit, and a ranking's slices are of whole units. "
                "Leave it out."
            )
        single = [axis for axis in single if axis.column in kept]
    taken: list[_Candidate] = []
    distinct: list[_Candidate] = []
    while len(distinct) < wanted.top and len(taken) < 2 * wanted.top:
        best = searcher.best(single, paired, taken)
        if not best or best.evidence < (_LEAST_EVIDENCE if taken else _LEAST_FIRST_EVIDENCE):
            break
        # What is left of a weakness whose edge fell between two cells is no second weakness.
        if searcher.share_outside(best, taken) > 1 / 2:
            distinct.append(best)
        taken.append(best)
    return searcher.suspects(distinct)


def _columns(query: Spec, names: Sequence[str] | None, state: State) -> list[str]:
    schema = state.schema
    usable = [
        name
        for name, dtype in schema.items()
        if slice_axes.has_values(dtype) or slice_axes.as_number(name, dtype) is not None
    ]
    if names is None:
        # A slice by the label and the prediction together would be the errors themselves.
        measured = columns_in(_measured(query)) | set(state.settings.unit or ())
        return [name for name in usable if name in state.stored_schema and name not in measured]
    for name in names:
        if name not in schema:
            raise QueryError(f"There is no column {name!r}. {did_you_mean(name, schema)}")
        if name not in usable:
            raise QueryError(f"The column {name!r} is {schema[name]}, which has no slices. Leave it out.")
    return list(dict.fromkeys(names))


def _measured(argument: Any) -> list[Node]:
    if isinstance(argument, Spec):
        return _measured(tuple(value for name, value in argument.arguments.items() if name != "where"))
    if type(argument) is tuple:
        return [node for part in argument for node in _measured(part)]
    return [argument] if isinstance(argument, Node) else []


def _unsearchable(query: Spec) -> QueryError:
    return QueryError(
        f"{query} is not made of a few means over rows, so it cannot be searched by. Search by a metric such "
        "as accuracy, roc_auc or a loss, and ask this one about the slices' conditions."
    )


def _is_ranking(measure: Measure) -> bool:
    return isinstance(measure, Mean) and '{"unit_ranking":' in measure.value.text


def _within(mean: Mean, condition: Expr | None) -> Mean:
    if condition is None:
        return mean
    return mean._replace(where=as_node(condition if mean.where is None else Expr(mean.where) & condition))


def _outside(taken: Sequence[_Candidate]) -> Expr | None:
    return reduce(and_, [~before.condition.fill_null(False) for before in taken]) if taken else None


def _cells(cell: Expr, count: int) -> Grouping:
    return Grouping.of([as_node(cell)], [(at,) for at in range(count)])


class _Searcher:
    def __init__(self, query: Spec, better: str, state: State, scanner: Scanner) -> None:
        self._state, self._scanner = state, scanner
        self._sign = -1.0 if better == "higher" else 1.0
        statistic = self._over_rows(query)
        self.ranks_within_units = any(map(_is_ranking, statistic.measures))
        formula, measures, _, is_needed = compile_tree(with_leaves(statistic.whole, self._as_means))
        if statistic.is_read_off or len(measures) > _MOST_MEANS:
            raise _unsearchable(query)
        sums = self._compute(measures)
        shares = np.array([own.mean for own in sums])
        lows, highs = np.transpose([mean.range for mean in measures])
        # The first column is the metric itself, and each of the others has one mean moved a little.
        moved = (
            shares[:, None] + 1e-6 * np.eye(len(shares), len(shares) + 1, 1) * np.sign(0.4 - shares)[:, None]
        )
        with np.errstate(all="ignore"):
            value, *nearby = formulas.value(formula, list(lows[:, None] + (highs - lows)[:, None] * moved))
            slopes = np.nan_to_num((np.array(nearby) - value) / (np.diagonal(moved, 1) - shares))
        if math.isnan(value):
            raise answering.questions_of(Batch([query], [None]))[0].undefined()
        self._rows = max(own.size for own in sums)
        self._overall = float(value) if query.kind == "compare" else None
        # A challenger's slice must first use up the lead that it has on all rows.
        self._lead = max(0.0, -self._sign * (self._overall or 0.0))
        self._terms = [
            _Term(mean._replace(is_open=False), self._sign * slope, needed, self._design_effect(mean, own))
            for mean, own, slope, needed in zip(measures, sums, slopes, is_needed, strict=True)
            if isinstance(mean, Mean) and own.size and slope
        ]

    def _compute(self, requests: Sequence[Any]) -> list[Any]:
        _interruption.check()
        results = self._scanner.compute(dict.fromkeys(requests), [self._state.settings.guesses_from])
        return [results[request][0] for request in requests]

    def _over_rows(self, query: Spec) -> Statistic:
        try:
            return self._statistic(query, None)
        except QueryError:
            # Unless it fails with units too, the metric has a meaning only within a unit.
            statistic = self._statistic(query, self._state.unit)
        if not all(map(_is_ranking, statistic.measures)):
            raise QueryError(
                f"{query} uses dh.unit_size(), so it cannot be searched by. Search by the metric without it, "
                "and ask this one about the slices' conditions."
            )
        # A unit's ranking metric is on one of its rows, so it is a mean over rows too.
        return replace(
            statistic, tree=with_leaves(statistic.tree, lambda mean: mean._replace(of_units=False))
        )

    def of_whole_units(self, axes: Sequence[Axis]) -> set[str]:
        """The columns whose cells all but never differ within a unit."""
        shares = [axis.cell / axis.members.shape[1] for axis in axes]
        means, squares = (
            self._compute([Mean(as_node(x**power / unit_size()), None, UNIT, of_units=True) for x in shares])
            for power in (1, 2)
        )
        return {
            axis.column
            for axis, mean, square in zip(axes, means, squares, strict=True)
            if mean.variance + _ROUNDING >= _LEAST_BETWEEN_UNITS * (square.mean - mean.mean**2)
        }

    def _statistic(self, query: Spec, unit: object) -> Statistic:
        state = self._state
        profile = Profile(self._scanner.types, state.settings, state.sizes, unit, state.float32_columns)
        while True:
            try:
                return build(query, profile, groups_together=False).statistics[0]
            except Pending:
                profile.fetch(self._scanner.profile)

    def _as_means(self, measure: Measure) -> Tree:
        if isinstance(measure, Mean):
            return measure
        first, *second = (self._auc(measure, binned.score) for binned in measure.scores)
        return ("add", first, ("neg", second[0])) if second else first

    def _auc(self, ranking: Ranking, score: Node) -> Tree:
        """To first order, a slice's AUC follows how each of its classes ranks against all of the other."""
        [histogram] = self._compute([Distribution(score, ranking.where)])
        levels = np.arange(1, _SCORE_BINS) / _SCORE_BINS
        edges = np.unique(histogram.quantiles(levels)).tolist() if len(histogram.points) else [0.0]
        cell, positive = Expr(call("bin", score, *map(literal, edges))), Expr(ranking.positive)
        [sums] = self._compute([Mean(ranking.positive, ranking.where, UNIT, by=_cells(cell, len(edges) + 1))])
        rows = np.array([sums.table[0] - sums.table[1] / U, sums.table[1] / U])
        shares = rows / np.maximum(1, rows.sum(axis=1, keepdims=True))
        negatives_below, positives_below = np.cumsum(shares, axis=1) - shares / 2
        placements = [
            _within(
                Mean(as_node(cell.replace_strict(dict(enumerate(placed.tolist())))), ranking.where, UNIT),
                side,
            )
            for placed, side in [(negatives_below, positive), (1 - positives_below, ~positive)]
        ]
        return "add", *placements, -float(shares[1] @ negatives_below)

    def _design_effect(self, mean: Mean, sums: Any) -> float:
        if not self._state.unit or not sums.variance:
            return 1.0
        low, high = mean.range
        centred = as_node((Expr(mean.value).cast(float).clip(low, high) - low) / (high - low) - sums.mean)
        [(least, most)] = self._compute([Extent(centred, True, mean.where)])
        span = UNIT._replace(low=min(least, -1.0), high=max(most, 1.0))
        [of_units] = self._compute([Mean(centred, mean.where, span, of_units=True)])
        variance = of_units.variance * (span.high - span.low) ** 2
        return max(1.0, float(variance * of_units.size / (sums.variance * sums.size)))

    def axes(self, names: Sequence[str]) -> tuple[list[Axis], dict[str, Axis]]:
        """The axes to try alone, and each column's coarser one for pairs."""
        schema, single, paired = self._state.schema, list[Axis](), dict[str, Axis]()
        counted = [name for name in names if slice_axes.has_values(schema[name])]
        numbers = {name: slice_axes.as_number(name, schema[name]) for name in names}
        numbers = {name: number for name, number in numbers.items() if number is not None}
        histograms = self._compute([Distribution(as_node(number), None) for number in numbers.values()])
        for name, histogram in zip(numbers, histograms, strict=True):
            fine, coarse = (
                slice_axes.by_ranges(name, schema[name], histogram, flag) for flag in (False, True)
            )
            if fine and coarse:
                single.append(fine)
                paired[name] = coarse
        groups = self._compute([Groups((as_node(col(name)),), None) for name in counted])
        values = dict(zip(counted, map(slice_axes.listed, groups), strict=True))
        values = {
            name: own
            for name, own in values.items()
            if own and (name not in numbers or len(own) <= _MOST_CODES)
        }
        whole = [slice_axes.by_values(name, own) for name, own in values.items()]
        sizes = self._compute([Mean(literal(True), None, UNIT, by=self._grouping([axis])) for axis in whole])
        for (name, own), sums in zip(values.items(), sizes, strict=True):
            order = np.argsort(-sums.table[0, : len(own)], kind="stable")
            common = [own[at] for at in order if sums.table[0, at] >= _LEAST_ROWS]
            if common:
                single.insert(0, slice_axes.by_values(name, common))
                paired.setdefault(name, slice_axes.by_values(name, common[:_PAIRED_VALUES]))
        return single, paired

    @staticmethod
    def _grouping(axes: Sequence[Axis]) -> Grouping:
        first, *second = axes
        cell = first.cell * second[0].members.shape[1] + second[0].cell if second else first.cell
        return _cells(cell, math.prod(axis.members.shape[1] for axis in axes))

    def best(self, single: list[Axis], paired: dict[str, Axis], taken: list[_Candidate]) -> _Candidate | None:
        """The slice with the most evidence outside those taken."""
        rest = _outside(taken)
        candidates = self._candidates([[axis] for axis in single], rest)
        ranked = sorted(candidates, key=lambda candidate: -candidate.evidence)
        # Where all pairs would take too long, there are rows enough to tell the columns that matter.
        most = min(_MOST_PAIRED_SUMS, _MOST_PAIRED_ROWS / self._rows) / max(1, len(self._terms))
        columns = list(dict.fromkeys(candidate.axes[0].column for candidate in ranked))
        columns = columns[: max(4, int(0.5 + math.sqrt(0.25 + 2 * most)))]
        candidates += self._candidates(list(combinations([paired[name] for name in columns], 2)), rest)
        return max(candidates, key=lambda candidate: candidate.evidence, default=None)

    def _candidates(self, families: Sequence[Sequence[Axis]], rest: Expr | None) -> list[_Candidate]:
        """The weakest slice of each family of one axis, or of two."""
        if not families or not self._terms:
            return []
        means = [_within(term.mean, rest) for term in self._terms]
        groupings = map(self._grouping, families)
        sums = iter(self._compute([mean._replace(by=by) for by in groupings for mean in means]))
        weakest, tried = [], 1
        for axes in families:
            cells = np.array([next(sums).table for _ in means], np.float64)
            whole, first, last = cells.sum(axis=2), axes[0].members, axes[-1].members
            if len(axes) == 1:
                sliced = cells @ first.T
            else:
                sliced = first @ cells.reshape(len(means), 3, first.shape[1], -1) @ last.T
            _, z = self._test(sliced.reshape(len(means), 3, -1), whole[:, :, None])
            tried += int(np.isfinite(z).sum())
            weakest.append((z.max(), axes, np.unravel_index(z.argmax(), sliced.shape[2:])))
        return [_Candidate(-log_ndtr(-z) - math.log(tried), axes, [*map(int, at)]) for z, axes, at in weakest]

    @np.errstate(all="ignore")
    def _test(self, sliced: Floats, whole: Floats) -> tuple[Floats, Floats]:
        """How much weaker each slice is than all rows, and its z, which is minus infinity if it is unfit.

        Both tables have a row for each term, then the size, the total and the squares, then the slices.
        """
        _, *columns = zip(*self._terms, strict=True)
        weakness, is_needed, design_effect = (np.array(column)[:, None] for column in columns)
        size, all_rows = sliced[:, 0], whole[:, 0]
        mean, square = sliced[:, 1] / (U * size), sliced[:, 2] / (U * size)
        centre = whole[:, 1] / (U * all_rows)
        variance = whole[:, 2] / (U * all_rows) - centre**2
        # With its own variance in the test, a few extreme rows cannot make a slice.
        variance = np.fmax(variance, (variance + square - mean**2) / 2)
        excess = np.nansum(weakness * (mean - centre), axis=0)
        noise = weakness**2 * design_effect * variance * (1 / size - (not self._lead) / all_rows)
        z = (excess - self._lead) / np.sqrt(np.where(size > 0, noise, 0).sum(axis=0))
        is_fit = ((np.minimum(size, all_rows - size) >= _LEAST_ROWS / 3) | ~is_needed).all(axis=0)
        is_fit &= (size.max(axis=0) >= _LEAST_ROWS) & (size.sum(axis=0) <= _MOST_SHARE * all_rows.sum())
        return excess, np.where(is_fit & ~np.isnan(z), z, -np.inf)

    def share_outside(self, candidate: _Candidate, taken: Sequence[_Candidate]) -> float:
        if (rest := _outside(taken)) is None:
            return 1.0
        [sums] = self._compute([Mean(as_node(rest), as_node(candidate.condition), UNIT)])
        return float(sums.mean)

    def suspects(self, taken: Sequence[_Candidate]) -> list[Suspect]:
        """Those that are weak against all other rows, the slices before them included, strongest first."""
        if not taken:
            return []
        conditions = [candidate.condition for candidate in taken]
        means = [_within(term.mean, condition) for term in self._terms for condition in (None, *conditions)]
        table = np.array([sums[:3] for sums in self._compute(means)], np.float64)
        table = table.reshape(len(self._terms), -1, 3).transpose(0, 2, 1)
        excess, z = self._test(table[:, :, 1:], table[:, :, :1])
        # The worst of many slices looks worse than it is, and a guess that is too bold wears the study.
        evidence = np.array([candidate.evidence for candidate in taken])
        shift = self._sign * excess * expit(evidence)
        sizes = table[:, 0].sum(axis=0)
        guesses = shift / (1 - sizes[1:] / sizes[0]) if self._overall is None else self._overall + shift
        suspects = []
        for at in np.argsort(-z, kind="stable")[: np.count_nonzero(z > _LEAST_Z)]:
            guess = float(f"{guesses[at]:.3g}") if evidence[at] < _SURE_EVIDENCE else None
            suspects.append(Suspect(as_node(conditions[at]).text, guess))
        return suspects
