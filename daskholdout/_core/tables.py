"""Tables with a row for each check, or for each of its means."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray


class Table:
    """It is indexed like an array of records, by a field's name or by rows.

    Each field lies in one piece, on which NumPy is several times as quick. Those of one type are one block.
    """

    __slots__ = ("_blocks",)
    _places: ClassVar[dict[str, tuple[int, slice | int]]]
    _heights: ClassVar[dict[str, int]]

    def __init_subclass__(cls, fields: dict[str, Sequence[str]], pairs: Sequence[str]) -> None:
        """`fields` lists the names under their type. Those that are `pairs` have two columns."""
        cls._places, cls._heights = {}, {}
        for block, (kind, names) in enumerate(fields.items()):
            at = 0
            for name in names:
                cls._places[name] = block, slice(at, at + 2) if name in pairs else at
                at += 1 + (name in pairs)
            cls._heights[kind] = at

    def __init__(self, blocks: list[NDArray[Any]]) -> None:
        self._blocks = blocks

    @classmethod
    def blank(cls, count: int) -> Self:
        return cls([np.zeros((height, count), kind) for kind, height in cls._heights.items()])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        alike = zip(*[part._blocks for part in parts], strict=True)
        return cls(list(map(np.hstack, alike))) if parts else cls.blank(0)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        record = np.dtype([("", kind, height) for kind, height in cls._heights.items()])
        count, start, blocks = len(data) // record.itemsize, 0, []
        for kind, height in cls._heights.items():
            blocks.append(np.frombuffer(data, kind, height * count, start).reshape(height, count))
            start += blocks[-1].nbytes
        return cls(blocks)

    def buffers(self) -> list[NDArray[Any]]:
        """End to end, they are what `from_bytes` takes."""
        return list(map(np.ascontiguousarray, self._blocks))

    def __len__(self) -> int:
        return int(self._blocks[0].shape[1])

    def __iter__(self) -> Iterator[Self]:
        return (self[at : at + 1] for at in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        """A field or a slice is a view."""
        if type(key) is str:
            block, at = self._places[key]
            return self._blocks[block][at].T
        if type(key) is slice:
            return type(self)([block[:, key] for block in self._blocks])
        return type(self)([block.take(key, axis=1) for block in self._blocks])

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) is str:
            block, at = self._places[key]
            self._blocks[block][at].T[...] = value
        else:
            for own, other in zip(self._blocks, value._blocks, strict=True):
                own[:, key] = other

    def fill(self, names: Sequence[str], other: Self) -> None:
        """Take these fields from a table of as many rows."""
        for block, at in map(self._places.__getitem__, names):
            self._blocks[block][at] = other._blocks[block][at]

    def copy(self) -> Self:
        return type(self)([block.copy() for block in self._blocks])

    def read_only(self) -> Self:
        view: Self = self[:]
        for block in view._blocks:
            block.flags.writeable = False
        return view


# A pair is a low and a high end, or a value for each side.
_PAIRS = (
    *("range", "centre_cell", "band", "span", "spread", "reach", "widenings", "limits", "side_chances"),
    "moved_chances",  # without a widening, and with one. At 0 nothing is told
    "interval",
)
_NUMBERS = (
    *("mean", "guess", "value", "width", "cell_doubt", "void_chance", "cell", "reach_doubt", "level"),
    *("price", "side"),
    "turn",  # its side's place among those of the batch, from 1
)
_FLAGS = "is_screen", "always_spends", "void_spends", "spent", "moved"


class Claims(Table, fields={"<f8": (*_PAIRS, *_NUMBERS), "?": _FLAGS}, pairs=_PAIRS):
    """Checks with their menus, their outcomes and their prices."""


_OF_EACH_CLASS = "variance", "weight", "weight_square"
_CONSTANTS: dict[str, Sequence[str]] = {
    "<f8": ("portion", "low", "high", "centre"),
    # Forecasts of the sample's `Moments`. They affect only the width.
    "<f4": ("size", "disorder", *_OF_EACH_CLASS),
    "<i4": ("check", "method"),
}


class Means(Table, fields=_CONSTANTS, pairs=_OF_EACH_CLASS):
    """The means of checks, with their methods' constants. All are fixed before the batch.

    One without a portion stands for rows of a kind that only the holdout has: it is 0, and
    `Statistics.private` covers their count.
    """
