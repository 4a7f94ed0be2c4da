"""The groups of an answer, kept as columns. A group's `Answer` is made when someone looks at it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

Part = TypeVar("Part")

# Where no group lacks any of these, their columns are arrays of floats.
NUMBERS = ("value", "low", "high", "guess")


class Groups(Mapping[Any, Part], Generic[Part]):
    def __init__(
        self,
        names: Sequence[Any],
        columns: dict[str, Sequence[Any]],
        shared: dict[str, Any],
        make: Callable[..., Part],
    ) -> None:
        """Each field of a part is in `columns`, with a value for each name, or else in `shared`."""
        self.names, self.columns, self.shared, self._make = names, columns, shared, make
        self._places: dict[Any, int] = {}

    def column(self, field: str, default: Any = None) -> Sequence[Any]:
        return self.columns[field] if field in self.columns else [self.shared.get(field, default)] * len(self)

    def sharing(self, **fields: Any) -> "Groups[Part]":
        """A copy in which all groups have these fields."""
        columns = {name: column for name, column in self.columns.items() if name not in fields}
        return Groups(self.names, columns, self.shared | fields, self._make)

    def __getitem__(self, name: Any) -> Part:
        self._places = self._places or {name: at for at, name in enumerate(self.names)}
        at = self._places[name]
        return self._make(**self.shared, **{field: column[at] for field, column in self.columns.items()})

    def __iter__(self) -> Iterator[Any]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return repr(dict(self))


def column_of(groups: Mapping[Any, Any], field: str, default: Any = None) -> Sequence[Any]:
    """One field of every group, whether they are kept as columns or one by one."""
    if type(groups) is Groups:
        return groups.column(field, default)
    return [getattr(part, field) for part in groups.values()]


def varying(listed: Iterable[Mapping[Any, Any]], fields: Sequence[str]) -> set[str]:
    """Those of the fields for which some of these have no one value that all their groups share."""
    own = [groups.columns if type(groups) is Groups and groups.names else fields for groups in listed]
    return set().union(*own).intersection(fields)
