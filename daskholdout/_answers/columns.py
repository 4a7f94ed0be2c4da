"""A batch's answers, kept as columns. Its `Answer`s are made when someone looks at one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any, TypeVar

Record = TypeVar("Record")


class Columns(Sequence[Record]):
    def __init__(self, kind: Any, count: int, columns: Mapping[str, list[Any]], **shared: Any) -> None:
        """`kind` is the records' dataclass. A field that is not given has its default."""
        usual: dict[str, Any] = {field.name: field.default for field in fields(kind)} | shared
        self.columns = {name: columns[name] if name in columns else [usual[name]] * count for name in usual}
        self._kind, self._count = kind, count
        self.made: list[Record] = []

    def put(self, at: int, own: Mapping[str, Any]) -> None:
        for name, value in own.items():
            self.columns[name][at] = value

    def _records(self) -> list[Record]:
        self.made = self.made or list(map(self._kind, *self.columns.values()))
        return self.made

    def __getitem__(self, index: Any) -> Any:
        return self._records()[index]

    def __iter__(self) -> Iterator[Record]:
        return iter(self._records())

    def __len__(self) -> int:
        return self._count


def columns_of(records: Sequence[Any], names: Sequence[str]) -> dict[str, list[Any]]:
    """Some fields of all the records. Once those are made, they are read, as they may have been changed."""
    if isinstance(records, Columns) and not records.made:
        return {name: records.columns[name] for name in names}
    return {name: list(map(attrgetter(name), records)) for name in names}
