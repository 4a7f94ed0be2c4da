"""What recipes learn from the analyst's own splits: ranges, categories and quantiles."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from daskholdout._core.scale import Range
from daskholdout._core.sums import RankSums, Sums
from daskholdout._mechanisms import bounds
from daskholdout._mechanisms.settings import Settings
from daskholdout._query.dtypes import FLOAT
from daskholdout._query.expr import Expr, as_node, when
from daskholdout._query.measures import Grouping, Mean, Measure, Ranking
from daskholdout._query.nodes import COMPARISONS, Node, has_window, models_in
from daskholdout._query.printing import show
from daskholdout._query.requests import MAX_GROUPS, Distribution, Extent, Groups, Histogram, Scan
from daskholdout._query.singles import Float32Rewriter
from daskholdout._query.typecheck import Types
from daskholdout.errors import QueryError

Item = TypeVar("Item")
Built = TypeVar("Built")
Splits = tuple[str, ...]

_ROOM = 0.05  # of a default range's width, at each end
_FEW_UNITS = 20_000
_LONGEST_NAME = 200
_UNBUILT: Any = object()
# Operations that give a value if their operands have one. On floats these do too, short of an overflow.
_ARITHMETIC = {"add", "sub", "mul", "neg", "abs"}
_KEEP_VALUES = {*COMPARISONS, "and", "or", "not", "xor", "to_single", "when"}
# It stands for any one group of `by=`, or any `where=`, so that one run of a recipe can serve them all.
IN_GROUP = Node('"\\0in group"', "lit", value=True, never_null=True)


class Pending(Exception):
    """A recipe needs a figure that has not been fetched.

    It is run again after one scan for the whole batch.
    """


class DependsOnGroup(Exception):
    """A recipe needs a figure about one group's own rows, so it must run for each."""


def each(build: Callable[[Item], Built], items: Iterable[Item]) -> list[Built]:
    """Build every item. If some are `Pending`, first note all that they need, and then raise."""
    built, pending = [], False
    for item in items:
        try:
            built.append(build(item))
        except Pending:
            pending = True
    if pending:
        raise Pending
    return built


def together(first: Callable[[], Item], second: Callable[[], Built]) -> tuple[Item, Built]:
    """As `each`, for two different things."""
    try:
        one = first()
    except Pending:
        second()
        raise
    return one, second()


class Profile:
    def __init__(
        self,
        types: Types,
        settings: Settings,
        sizes: Mapping[str, int],
        unit: object,
        float32: Collection[str],
        recall: Callable[[Any, Splits], tuple[Any, ...] | None] = lambda request, splits: None,
    ) -> None:
        """`recall` gives what an earlier batch has fetched, so that a recipe need not run twice for it."""
        self._recall = recall
        self.types, self.has_units, self._sizes = types, bool(unit), sizes
        self.is_on_domain = bool(settings.domain)
        self._guesses_from = "train" if self.is_on_domain else settings.guesses_from
        # On a domain it is the cells that are rounded, and queries name their edges as given.
        self.singles = None if self.is_on_domain else Float32Rewriter(types, float32)
        self.holdout_for_each_guessed = sizes["holdout"] / (sizes.get(self._guesses_from) or 1)
        own_splits = dict.fromkeys(["train", self._guesses_from])
        self._open_splits = tuple(split for split in own_splits if split in sizes)
        # Scoring all of train would take longer than the scan that answers.
        self._sampled_splits = ("sample", "validation") if len(self._open_splits) > 1 else self._open_splits
        is_in_time = settings.is_split_in_time and "validation" in sizes
        self._period_splits = ("validation",) if is_in_time else self._open_splits
        self._known: dict[Splits, dict[Any, tuple[Any, ...]]] = {}
        self._groups: dict[tuple[Groups, Splits], list[tuple[Any, ...]]] = {}
        self._groupings: dict[tuple[Groups, Splits], Grouping] = {}
        self._wanted: dict[Splits, dict[Any, None]] = {}
        self._has_nulls: dict[str, bool] = {}
        self._built: dict[Hashable, Any] = {}
        self._awaited: set[Hashable] = set()  # what cannot be built before the next scan

    def fetch(self, compute: Scan) -> None:
        for splits, requests in self._wanted.items():
            if not self._open_splits and not all(isinstance(request, Extent) for request in requests):
                raise QueryError(
                    "It needs train, and there is none. Ask for the share of rows that meet a condition."
                )
            self._known.setdefault(splits, {}).update(compute(requests, splits))
        self._wanted.clear()
        self._awaited.clear()

    def once(self, key: Hashable, build: Callable[[], Built]) -> Built:
        """Keep what is built: a recipe runs again after each scan, and a batch's queries share much."""
        built: Built = self._built.get(key, _UNBUILT)
        if built is _UNBUILT:
            if key in self._awaited:
                raise Pending
            try:
                built = self._built[key] = build()
            except Pending:
                self._awaited.add(key)
                raise
        return built

    def _get(self, request: Any, splits: Splits) -> tuple[Any, ...]:
        known = self._known.setdefault(splits, {})
        if (result := known.get(request)) is None:
            nodes = request.where, isinstance(request, Extent) and request.value
            if any(node and IN_GROUP.text in node.text for node in nodes):
                raise DependsOnGroup
            if (result := self._recall(request, splits)) is None:
                self._wanted.setdefault(splits, {})[request] = None
                raise Pending
            known[request] = result
        return result

    def require_units(self, reason: str) -> None:
        if not self.has_units:
            raise QueryError(
                f"{reason}, and in this study every row is a unit of its own. "
                "Split with key=, such as a query's or a user's id, or create the study with unit=."
            )

    def sums(self, measures: Iterable[Measure]) -> list[Sums]:
        """The measures' sums on the guessing split. A domain has none, and its measures cover all rows."""
        if self.is_on_domain:
            return [Sums(self._sizes["holdout"], 0, 0) for _ in measures]
        return [sums.pooled() for [sums] in each(lambda one: self._get(one, (self._guesses_from,)), measures)]

    def rank_sums(self, ranking: Ranking) -> RankSums:
        """As `sums`, but not pooled."""
        sums: RankSums = self._get(ranking, (self._guesses_from,))[0]
        return sums

    def guesses(self, measures: Sequence[Measure]) -> list[float]:
        """Each measure's value on the guessing split, or NaN if it has no rows there."""
        return [
            measure.range.low + (sums.mean + sums.moved[0]) * (measure.range.high - measure.range.low)
            for measure, sums in zip(measures, self.sums(measures), strict=True)
        ]

    def units_in(self, measures: Iterable[Measure]) -> list[int]:
        """The number of the guessing split's units that have rows for each."""
        if self.has_units:
            measures = [one._replace(of_units=True) if isinstance(one, Mean) else one for one in measures]
        return [sums.size for sums in self.sums(measures)]

    def is_sure_of_rows(self, measures: Iterable[Measure]) -> bool:
        """Whether the holdout all but surely has some rows for each."""
        sizes = self._sizes.get(self._guesses_from, 0), self._sizes["holdout"]
        return self.is_on_domain or all(
            bounds.is_sure_of_rows(size, *sizes) for size in self.units_in(measures)
        )

    def effective_size(self, rows: float) -> float:
        """So many of the guessing split's rows are at most this many independent draws."""
        return min(rows, self._sizes.get(self._guesses_from, rows))

    def have_nulls(self, values: Sequence[Node]) -> bool:
        """Whether any of the values may be null on the guessing split."""
        is_so = is_pending = False
        for value in values:
            # A batch's conditions mostly share their parts.
            if (known := self._has_nulls.get(value.text)) is None:
                try:
                    known = self._has_nulls[value.text] = self._may_be_null(value)
                except Pending:
                    is_pending = True
            if known:
                is_so = True
        if is_pending:
            raise Pending
        return is_so

    def _may_be_null(self, value: Node) -> bool:
        """It asks only about columns, predictions and operations that can fail, which come up often."""
        if value.never_null or self.is_on_domain:
            return False
        if value.op in _KEEP_VALUES:
            return self.have_nulls(value.args)
        is_square = value.op == "pow" and value.args[1].text == "2"
        if (value.op in _ARITHMETIC or is_square) and self.types.of(value) == FLOAT:
            return self.have_nulls(value.args)
        return self.once(("null", value.text), lambda: self._is_ever_null(value))

    def _is_ever_null(self, value: Node) -> bool:
        # Arithmetic makes a null of an infinity.
        probe = Expr(value) * 0 if self.types.of(value) == FLOAT else Expr(value)
        [extent] = self._get(Extent(as_node(probe.is_null().cast(float))), (self._guesses_from,))
        return bool(extent and extent[1])

    def range(self, value: Node) -> Range:
        """A value's default range. It takes in validation, since a model's errors on train are too small."""
        low, high = _as_range(value, *(extent := self.extent(value)))
        if extent[0] == extent[1]:
            return Range(low, high)
        # Pad the range, but not past 0 or 1 if the values stay within them: those may be natural bounds.
        least, most = (0.0 if low >= 0 else -math.inf), (0.0 if high <= 0 else 1.0 if high <= 1 else math.inf)
        low, high = self.with_room(low, high)
        return _as_range(value, max(least, low), min(most, high))

    def with_room(self, low: float, high: float) -> Range:
        """Round numbers a little beyond these ends. A domain's cells leave no value beyond them."""
        if self.is_on_domain or not 0 < high - low < math.inf:
            return Range(low, high)
        room, places = _ROOM * (high - low), 2 - math.floor(math.log10(high - low))
        return Range(min(low, round(low - room, places)) + 0.0, max(high, round(high + room, places)) + 0.0)

    def is_float32(self, value: Node) -> bool:
        if value.op == "predict":
            return getattr(value.models[0].core, "single", False)
        return self.singles is not None and value.op == "col" and self.singles.is_single(value)

    def extent(self, value: Node, is_bounded: bool = False) -> tuple[float, float]:
        """The least and the greatest finite value. For one that `is_bounded`, a sample of train will do."""
        splits = ("sample", *self._sampled_splits[1:]) if is_bounded else self._sampled_splits
        # The sample's rows are not gathered into units, and a rare value may be missing from it.
        splits = self._open_splits if has_window(value.text) else splits
        extent = self._extent(Extent(value), splits) or self._extent(Extent(value), self._open_splits)
        if not extent:
            raise QueryError(
                f"{show(value)} has no finite value on train or validation. Check the expression."
            )
        return extent

    def observed(self, value: Node, where: Node | None) -> tuple[float, float]:
        """As `extent`, of what a mean averages over a slice: with units, each one's total. Without any, 0."""
        if not self.has_units:
            in_slice = as_node(when(Expr(where)).then(Expr(value))) if where else value
            return self._extent(Extent(in_slice), self._sampled_splits) or (0.0, 0.0)
        is_costly = (value.models or (where and where.models)) and self._sizes.get("train", 0) > _FEW_UNITS
        splits = (self._guesses_from,) if is_costly else self._open_splits
        return self._extent(Extent(value, True, where), splits) or (0.0, 0.0)

    def _extent(self, request: Extent, splits: Splits) -> tuple[float, float] | None:
        extents = [extent for extent in self._get(request, splits) if extent]
        return (min(low for low, _ in extents), max(high for _, high in extents)) if extents else None

    def groups(
        self, keys: Sequence[Node], where: Node | None, splits: Splits | None = None
    ) -> list[tuple[Any, ...]]:
        """The distinct keys, in order, with nulls last."""
        for key in keys:
            kinds = ("boolean", "integer", "float", "text", "date", "timestamp")
            self.types.expect(
                key, kinds, "A group", "Group by a part, such as .dt.hour() or .dt.total_days()."
            )
        has_models = models_in([*keys, *filter(None, [where])])
        request = (
            Groups(tuple(keys), where),
            splits or (self._sampled_splits if has_models else self._open_splits),
        )
        if request in self._groups:
            return self._groups[request]
        distinct = set().union(*self._get(*request))
        if len(distinct) > MAX_GROUPS:
            raise QueryError(
                f"{', '.join(map(show, keys))} has more than {MAX_GROUPS:,} distinct values. "
                "Narrow it with where=, or cut numbers with dh.bins(edges, value) "
                "and times with .dt.truncate('1mo')."
            )
        if any(
            isinstance(value, str) and len(value) > _LONGEST_NAME for group in distinct for value in group
        ):
            raise QueryError(
                f"{', '.join(map(show, keys))} has text of over {_LONGEST_NAME} characters, which is too "
                "long to name a group or a class. Shorten it with .str.slice(0, 40)."
            )
        self._groups[request] = sorted(distinct, key=lambda group: [(part is None, part) for part in group])
        return self._groups[request]

    def groups_to_report(self, keys: Sequence[Node], where: Node | None) -> list[tuple[Any, ...]]:
        """The groups of `by=`. After a split in time, they are those of the period under test."""
        return self.groups(
            keys, where, None if self._period_splits == self._open_splits else self._period_splits
        )

    def grouping(self, keys: Sequence[Node], where: Node | None) -> Grouping:
        if (request := (Groups(tuple(keys), where), self._period_splits)) not in self._groupings:
            self._groupings[request] = Grouping.of(keys, self.groups_to_report(keys, where))
        return self._groupings[request]

    def classes(self, label: Node, where: Node | None = None) -> list[Any]:
        return [name for (name,) in self.groups([label], where) if name is not None]

    def all_values(self, value: Node) -> set[Any]:
        """The distinct values that are not null, or none if they cannot all be listed."""
        splits = self._sampled_splits if value.models else self._open_splits
        distinct = set().union(*self._get(Groups((value,), None), splits) if self._open_splits else ())
        return {name for (name,) in distinct if name is not None} if len(distinct) <= MAX_GROUPS else set()

    def distribution(self, value: Node, where: Node | None, finely_at_top: bool = False) -> Histogram:
        [histogram] = self._get(Distribution(value, where), (self._guesses_from,))
        # A sketch merges close values, such as scores near 1. Where it merged many, another looks closer.
        while crowded := histogram.crowded(finely_at_top):
            histogram = histogram.refined(
                *self._get(Distribution(value, where, crowded), (self._guesses_from,))
            )
        return histogram


def _as_range(value: Node, low: float, high: float) -> Range:
    if high - low == float("inf"):
        raise QueryError(f"{show(value)} spans more than a float can hold. Give range=, or clip it.")
    # A constant on train need not be one in the population, so its range is not a single point.
    return Range(low, high) if low < high else Range(min(low, 0.0), max(high, 0.0) if high else 1.0)
