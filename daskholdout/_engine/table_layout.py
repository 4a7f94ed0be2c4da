"""Where a scan's slots hold the sums of each mean, and of each of its groups."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskholdout._arrays import Floats, Ints, ranges, where_true
from daskholdout._core.scale import U
from daskholdout._core.sums import SumsTable
from daskholdout._engine import clipping
from daskholdout._engine.binned_means import BinnedSums, Cut
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.opcodes import NONE

# An instruction, its first slot, and a tally's number of bins or the first slot of what is clipped.
Slots = tuple[int, int, int]
# The places of some measures, and the sums in bins that serve them.
Binned = tuple[list[int], BinnedSums]

_MOST_TERMS, _NO_TERM = 4, (0, 0, 0, 0)


class TableLayout:
    def __init__(self, measures: Sequence[Any], alone: dict[int, Slots], binned: Sequence[Binned]) -> None:
        """Each measure, by its place, has slots of its own in `alone` or else is among `binned`."""
        widths, by_cut = np.ones(len(measures), np.int64), dict[Cut, list[Binned]]()
        for places, sums in binned:
            widths[places[0]] = sums.cut.runs.shape[1] // len(places)
            by_cut.setdefault(sums.cut, []).append((places, sums))
        self._measures, self._starts = measures, widths.cumsum() - widths
        self._cuts = [_OfOneCut(cut, own, self._starts, widths) for cut, own in by_cut.items()]
        self._most_bins = max((cut.bins for cut in by_cut), default=1)
        places = list(alone)
        self._columns = self._starts[places]
        ops, firsts, more = np.fromiter(chain.from_iterable(alone.values()), np.int64).reshape(-1, 3).T
        self._slots = firsts + np.where(ops == oc.COUNT, [[0], [1], [1]], [[0], [1], [2]])
        clipped = where_true((ops == oc.SUM) & (more != NONE))
        self._clipped, self._excess = self._columns[clipped], more[clipped, None] + np.arange(oc.EXCESS_SLOTS)
        self._tallies = {places[at]: alone[places[at]][1:] for at in where_true(ops == oc.TALLY).tolist()}
        self._scales = np.empty(widths.sum(), np.int64)
        self._scales[self._columns] = np.where(ops == oc.COUNT, U, 1)
        for cut in self._cuts:
            self._scales[cut.columns] = cut.scales

    def read(self, slots: NDArray[Any]) -> SumsTable:
        # A sum over bins could overflow, though no bin's does.
        slots = slots if int(slots.max()) * self._most_bins < 2**63 else slots.astype(object)
        table, moved = np.empty((3, len(self._scales)), slots.dtype), np.zeros((3, len(self._scales)))
        table[:, self._columns] = slots.take(self._slots, mode="clip")
        if len(self._clipped):
            moved[:, self._clipped] = clipping.moved(slots[self._excess], table[0, self._clipped])
        for cut in self._cuts:
            cut.read(slots, table, moved)
        # On the scale, a count of ten billion rows needs Python's integers too.
        table = table if table[0].max() < 2**63 // U else table.astype(object)
        table[1:] *= self._scales
        tallies = {
            place: slots[first : first + 2 * bins].reshape(2, -1).astype(np.float64)
            for place, (first, bins) in self._tallies.items()
        }
        return SumsTable(self._measures, self._starts, table, moved, tallies)


class _OfOneCut:
    """All the sums that have the same bins. Its `columns` have a row for each of them."""

    def __init__(self, cut: Cut, binned: Sequence[Binned], starts: Ints, widths: Ints) -> None:
        self._cut, self._sums = cut, [sums for _, sums in binned]
        places = np.array([place for places, _ in binned for place in places])
        self.columns = ranges(starts[places], widths[places]).reshape(len(binned), -1)
        is_count = np.array([[sums.is_count] for sums in self._sums])
        self.scales = np.where(is_count, U, 1)
        listed = [[*sums.terms, _NO_TERM, _NO_TERM][:_MOST_TERMS] for sums in self._sums]
        terms = np.fromiter(chain.from_iterable(chain.from_iterable(listed)), np.int64)
        terms = terms.reshape(-1, _MOST_TERMS, len(_NO_TERM))
        strides: Ints = np.where(is_count, oc.FLAGS, 3)
        self._slots: Ints = np.asarray(terms[:, :, :1] + strides[:, None] * np.arange(cut.bins), np.int64)
        self._weights = terms[:, :, 1:].transpose(0, 2, 1)
        self._of_all_bins = [at for at, sums in enumerate(self._sums) if not sums.has_value]

    def read(self, slots: NDArray[Any], table: NDArray[Any], moved: Floats) -> None:
        by_bin = self._weights @ slots.take(self._slots, mode="clip")
        found = self._cut.over_runs(by_bin)
        if rows := self._of_all_bins:
            found[rows, 0] = by_bin[rows, 0].sum(axis=1, keepdims=True)
        for at, row in enumerate(table):
            row[self.columns] = found[:, at]
        for sums, columns in zip(self._sums, self.columns, strict=True):
            if sums.excess and np.count_nonzero(excess := slots[sums.excess]):
                excess = self._cut.over_runs(excess.reshape(-1, oc.EXCESS_SLOTS).T).T
                moved[:, columns] = clipping.moved(excess, table[0, columns])
