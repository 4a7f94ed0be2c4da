"""What recipes learn from the analyst's own splits: ranges, categories and quantiles."""

import math
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

from daskholdout._core.scale import Range
from daskholdout._core.sums import Sums
from daskholdout._mechanisms import bounds
from daskholdout._mechanisms.settings import Settings
from daskholdout._query.measures import Measure
from daskholdout._query.nodes import Node
from daskholdout._query.printing import show
from daskholdout._query.requests import MAX_GROUPS, Distribution, Extent, Groups, Histogram, Scan
from daskholdout._query.singles import Float32Rewriter
from daskholdout._query.typecheck import Types
from daskholdout.errors import QueryError

Item = TypeVar("Item")
Built = TypeVar("Built")
Splits = tuple[str, ...]

_ROOM = 0.05  # of a default range's width, at each end


class Pending(Exception):
    """A recipe needs a figure that has not been fetched.

    It is run again after one scan for the whole batch.
    """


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
    steps: list[Callable[[], Any]] = [first, second]
    one, other = each(operator.call, steps)
    return one, other


class Profile:
    def __init__(
        self,
        types: Types,
        settings: Settings | None = None,
        by_lectures_rule: bool = True,
        as_in_format_1: bool = False,
        float32_columns: Collection[str] = (),
    ) -> None:
        """Under the lectures' rule each mean is a check of its own, so nothing is centred on a guess.

        The audit of a format 1 ledger needs the ranges and bins that its answers were about.
        """
        self.types, self.by_lectures_rule, self.as_in_format_1 = types, by_lectures_rule, as_in_format_1
        self._sizes = settings.sizes if settings else {"train": 0}
        self._on_domain = not settings or bool(settings.domain)
        self._guesses_from = settings.guesses_from if settings and not self._on_domain else "train"
        self._has_train, self.has_units = "train" in self._sizes, bool(settings and settings.unit)
        # Whether intervals also cover what clipping to a default range moves. A domain fixes its own values.
        self.covers_clipping = not (self._on_domain or as_in_format_1)
        # On a domain it is the cells that are rounded, and queries name their edges as given.
        self.singles = Float32Rewriter(types, float32_columns) if self.covers_clipping else None
        self.holdout_for_each_guessed = self._sizes.get("holdout", 1) / (
            self._sizes.get(self._guesses_from) or 1
        )
        self._open_splits = tuple(dict.fromkeys(["train", self._guesses_from]))
        is_in_time = bool(settings and settings.is_split_in_time and "validation" in self._sizes)
        self._period_splits = ("validation",) if is_in_time else self._open_splits
        self._known: dict[Splits, dict[Any, tuple[Any, ...]]] = {}
        self.reads_of_slices = 0  # how often a figure about only some rows was wanted
        self._groups: dict[tuple[Groups, Splits], list[tuple[Any, ...]]] = {}
        self._wanted: dict[Splits, dict[Any, None]] = {}

    def fetch(self, compute: Scan) -> None:
        for splits, requests in self._wanted.items():
            self._known.setdefault(splits, {}).update(compute(requests, splits))
        self._wanted.clear()

    def _get(self, request: Any, splits: Splits) -> tuple[Any, ...]:
        if request not in self._known.get(splits, ()):
            self._wanted.setdefault(splits, {})[request] = None
            raise Pending
        return self._known[splits][request]

    def sums(self, measures: Iterable[Measure]) -> list[Sums]:
        """The measures' sums on the guessing split.

        A domain has none, and there every measure covers all rows.
        """
        if self._on_domain:
            return [Sums(self._sizes.get("holdout", 1), 0, 0) for _ in measures]
        self.reads_of_slices += 1
        return [
            found.pooled() for [found] in each(lambda one: self._get(one, (self._guesses_from,)), measures)
        ]

    def guesses(self, measures: Sequence[Measure]) -> list[float]:
        """Each measure's value on the guessing split, or NaN if it has no rows there."""
        return [one.range.at(sums.mean) for one, sums in zip(measures, self.sums(measures), strict=True)]

    def is_sure_of_rows(self, measures: Iterable[Measure]) -> bool:
        """Whether the holdout all but surely has some rows for each."""
        sizes = self._sizes.get(self._guesses_from, 0), self._sizes["holdout"]
        return self._on_domain or all(
            bounds.slice_floor(size, *sizes) >= 1 for size, *_ in self.sums(measures)
        )

    def range_on_train(self, value: Node) -> Range:
        [extent] = self._get(Extent(value), ("train",))
        # Attached predictions need not cover train.
        return _as_range(value, *extent) if extent else self.range(value)

    def range(self, value: Node) -> Range:
        """A value's default range. It takes in validation, since a model's errors on train are too small."""
        low, high = _as_range(value, *(extent := self.extent(value)))
        if not self.covers_clipping or extent[0] == extent[1]:
            return Range(low, high)
        # Pad the range, but not past 0 or 1 if the values stay within them: those may be natural bounds.
        least, most = (0.0 if low >= 0 else -math.inf), (0.0 if high <= 0 else 1.0 if high <= 1 else math.inf)
        return _as_range(
            value, max(least, -with_room(-low, high - low)), min(most, with_room(high, high - low))
        )

    def is_float32(self, value: Node) -> bool:
        if value.op == "predict":
            return not self.as_in_format_1 and getattr(value.models[0].core, "single", False)
        return self.singles is not None and value.op == "col" and self.singles.is_single(value)

    def extent(self, value: Node) -> tuple[float, float]:
        extents = [extent for extent in self._get(Extent(value), self._open_splits) if extent]
        if not extents:
            raise QueryError(
                f"{show(value)} has no finite value on train or validation. Check the expression."
            )
        return min(low for low, _ in extents), max(high for _, high in extents)

    def groups(
        self, keys: Sequence[Node], where: Node | None, splits: Splits | None = None
    ) -> list[tuple[Any, ...]]:
        """The distinct keys, in order, with nulls last."""
        for key in keys:
            kinds = ("boolean", "integer", "float", "text", "date", "timestamp")
            self.types.expect(
                key, kinds, "A group", "Group by a part, such as .dt.hour() or .dt.total_days()."
            )
        request = Groups(tuple(keys), where), splits or self._open_splits
        self.reads_of_slices += where is not None
        if request in self._groups:
            return self._groups[request]
        found = set().union(*self._get(*request))
        if len(found) > MAX_GROUPS:
            raise QueryError(
                f"{', '.join(map(show, keys))} has more than {MAX_GROUPS:,} distinct values. "
                "Narrow it with where=, or cut numbers with dh.bins(edges, value) "
                "and times with .dt.truncate('1mo')."
            )
        self._groups[request] = sorted(found, key=lambda group: [(part is None, part) for part in group])
        return self._groups[request]

    def groups_to_report(self, keys: Sequence[Node], where: Node | None) -> list[tuple[Any, ...]]:
        """The groups of `by=`. After a split in time, they are those of the period under test."""
        return self.groups(keys, where, self._period_splits)

    def classes(self, label: Node, where: Node | None = None) -> list[Any]:
        return [each for (each,) in self.groups([label], where) if each is not None]

    def all_values(self, value: Node) -> set[Any]:
        """The distinct values that are not null, or none if they cannot all be listed."""
        found = set().union(*self._get(Groups((value,), None), self._open_splits) if self._has_train else ())
        return {each for (each,) in found if each is not None} if len(found) <= MAX_GROUPS else set()

    def distribution(self, value: Node, where: Node | None, finely_at_top: bool = False) -> Histogram:
        self.reads_of_slices += where is not None
        [histogram] = self._get(Distribution(value, where), (self._guesses_from,))
        # A sketch merges close values, such as scores near 1. Where it merged many, another looks closer.
        while not self.as_in_format_1 and (crowded := histogram.crowded(finely_at_top)):
            histogram = histogram.refined(
                *self._get(Distribution(value, where, crowded), (self._guesses_from,))
            )
        return histogram


def with_room(end: float, width: float) -> float:
    """A round number a little above `end`."""
    places = 2 - math.floor(math.log10(width))
    return max(end, round(end + _ROOM * width, places)) + 0.0


def _as_range(value: Node, low: float, high: float) -> Range:
    if high - low == float("inf"):
        raise QueryError(f"{show(value)} spans more than a float can hold. Give range=, or clip it.")
    # A constant on train need not be one in the population, so its range is not a single point.
    return Range(low, high) if low < high else Range(min(low, 0.0), max(high, 0.0) if high else 1.0)
