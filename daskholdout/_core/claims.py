"""The table in which a batch's checks have their menus, their outcomes and their prices."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from daskholdout._arrays import Flags, Floats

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
_FLAGS = {name: at for at, name in enumerate(("is_screen", "always_spends", "void_spends", "spent", "moved"))}
_FLOATS: dict[str, slice | int] = {
    **{name: slice(2 * at, 2 * at + 2) for at, name in enumerate(_PAIRS)},
    **{name: at for at, name in enumerate(_NUMBERS, 2 * len(_PAIRS))},
}
_FLOATS_OF_A_CLAIM = 2 * len(_PAIRS) + len(_NUMBERS)


class Claims:
    """It is indexed like an array of records, by a field's name or by rows.

    Each field lies in one piece, on which NumPy is several times as quick.
    """

    __slots__ = ("_flags", "_floats")

    def __init__(self, floats: Floats, flags: Flags) -> None:
        self._floats, self._flags = floats, flags

    @classmethod
    def blank(cls, count: int) -> "Claims":
        return cls(np.zeros((_FLOATS_OF_A_CLAIM, count)), np.zeros((len(_FLAGS), count), bool))

    @classmethod
    def joined(cls, parts: Sequence["Claims"]) -> "Claims":
        if not parts:
            return cls.blank(0)
        return cls(np.hstack([part._floats for part in parts]), np.hstack([part._flags for part in parts]))

    @classmethod
    def from_bytes(cls, data: Any) -> "Claims":
        count = len(data) // (8 * _FLOATS_OF_A_CLAIM + len(_FLAGS))
        floats = np.frombuffer(data, "<f8", _FLOATS_OF_A_CLAIM * count)
        flags = np.frombuffer(data, bool, offset=floats.nbytes)
        return cls(floats.reshape(_FLOATS_OF_A_CLAIM, count), flags.reshape(len(_FLAGS), count))

    def to_bytes(self) -> bytes:
        arrays: Any = np.ascontiguousarray(self._floats, "<f8"), np.ascontiguousarray(self._flags)
        return b"".join(arrays)

    def __len__(self) -> int:
        return self._floats.shape[1]

    def __iter__(self) -> Iterator["Claims"]:
        return (self[at : at + 1] for at in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        """A field or a slice is a view. A pair has two columns."""
        if type(key) is str:
            return self._flags[_FLAGS[key]] if key in _FLAGS else self._floats[_FLOATS[key]].T
        if type(key) is slice:
            return Claims(self._floats[:, key], self._flags[:, key])
        return Claims(self._floats.take(key, axis=1), self._flags.take(key, axis=1))

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) is str:
            self[key][...] = value
        else:
            self._floats[:, key] = value._floats
            self._flags[:, key] = value._flags

    def fill(self, names: Sequence[str], other: "Claims") -> None:
        """Take these fields from a table of as many rows."""
        for name in names:
            if name in _FLAGS:
                self._flags[_FLAGS[name]] = other._flags[_FLAGS[name]]
            else:
                self._floats[_FLOATS[name]] = other._floats[_FLOATS[name]]

    def copy(self) -> "Claims":
        return Claims(self._floats.copy(), self._flags.copy())
