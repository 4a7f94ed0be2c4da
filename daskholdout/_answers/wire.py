"""Records as JSON data, which has no infinity, no tuples and no bytes.

A record is a dataclass or a NamedTuple. Its fields' types say how it is written and read, and the server
makes its HTTP schema from the same fields. So a new field needs no code in here.
"""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache, partial
from math import inf, isfinite
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from daskholdout import errors
from daskholdout._answers.groups import Groups, column_of
from daskholdout._answers.types import Answer

Record = TypeVar("Record")

LARGEST = 2**63 - 1  # of the integers that a ledger holds


class About:
    """What the HTTP schema says of a field beyond its type: a description, and pydantic's bounds."""

    def __init__(self, description: str | None = None, **bounds: Any) -> None:
        self.description, self.bounds = description, bounds


class Error(NamedTuple):
    type: Annotated[str, About("The name of a class in `daskholdout.errors`.")]
    message: str

    @classmethod
    def of(cls, error: errors.HoldoutError) -> "Error":
        return cls(type(error).__name__, str(error))

    def as_exception(self) -> errors.HoldoutError:
        kind = getattr(errors, self.type if self.type in errors.__all__ else "HoldoutError")
        return kind(self.message)


class Group:
    """Stands in a type for one of an answer's groups, which has an answer's fields and `group`, its name."""


def _same(value: Any) -> Any:
    return value


class Form(NamedTuple):
    """How one value travels."""

    hint: Any  # its type on the wire
    write: Callable[[Any], Any] = _same
    read: Callable[[Any], Any] = _same


def to_data(record: Any) -> dict[str, Any]:
    kind: type = type(record)
    forms = forms_of(kind)
    return {name.lstrip("_"): form.write(getattr(record, name)) for name, form in forms.items()}


def from_data(kind: type[Record], data: Mapping[str, Any]) -> Record:
    forms = forms_of(cast(type, kind))
    derived = getattr(kind, "_derived", ())
    return kind(
        **{name: form.read(data[name.lstrip("_")]) for name, form in forms.items() if name not in derived}
    )


def is_record(hint: Any) -> bool:
    return isinstance(hint, type) and (is_dataclass(hint) or hasattr(hint, "_fields"))


@cache
def forms_of(kind: type) -> dict[str, Form]:
    """A record's fields, and those of its properties that it lists in `_derived`."""
    hints = get_type_hints(kind, include_extras=True)
    for name in getattr(kind, "_derived", ()):
        hints[name] = get_type_hints(getattr(kind, name).fget)["return"]
    spelled = _OF_AN_ANSWER if kind is Answer else {}
    return {name: spelled.get(name) or _form(hint) for name, hint in hints.items()}


def _form(hint: Any) -> Form:
    origin, members = get_origin(hint), get_args(hint)
    if origin is Annotated:
        inner, note = members
        if isinstance(note, Form):
            return note
        form = _form(inner)
        return form._replace(hint=Annotated[form.hint, note])
    if origin in (Union, UnionType) and members[1:] == (NoneType,):
        return _optional(_form(members[0]))
    if origin in (list, tuple, Sequence):
        item = _form(members[0])
        return Form(
            list[item.hint],  # type: ignore[name-defined]
            lambda values: list(map(item.write, values)),
            lambda values: (tuple if origin is tuple else list)(map(item.read, values)),
        )
    if origin is dict and members[0] is int:
        return Form(
            dict[str, members[1]],  # type: ignore[valid-type]
            lambda values: {str(key): value for key, value in values.items()},
            lambda values: {int(key): value for key, value in values.items()},
        )
    if is_record(hint):
        return Form(hint, to_data, partial(from_data, hint))
    if hint is bytes:
        return Form(str, lambda value: base64.b64encode(value).decode(), base64.b64decode)
    if isinstance(hint, type) and issubclass(hint, errors.HoldoutError):
        return Form(Error, lambda error: to_data(Error.of(error)), lambda data: Error(**data).as_exception())
    return Form(hint)


def _optional(form: Form) -> Form:
    if form.write is _same:
        return Form(form.hint | None)
    return Form(
        form.hint | None,
        lambda value: None if value is None else form.write(value),
        lambda value: None if value is None else form.read(value),
    )


def _end(unbounded: float) -> Form:
    return Form(
        Annotated[float | None, About("Null if it is unbounded.")],
        lambda end: end if isfinite(end) else None,
        lambda end: unbounded if end is None else end,
    )


def _write_groups(groups: Mapping[Any, Answer]) -> list[dict[str, Any]]:
    """Column by column, so that no group's `Answer` is made."""
    forms = forms_of(Answer)
    columns = {
        field.name: map(forms[field.name].write, column_of(groups, field.name, field.default))
        for field in fields(Answer)
    }
    columns["group"] = map(_write_name, groups)
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _read_groups(parts: list[dict[str, Any]]) -> Groups[Answer]:
    columns = {name: [form.read(part[name]) for part in parts] for name, form in forms_of(Answer).items()}
    return Groups([_read_name(part["group"]) for part in parts], {**columns}, {}, Answer)


def _write_name(group: Any) -> list[Any]:
    return [
        {"infinity": 1 if key > 0 else -1} if isinstance(key, float) and not isfinite(key) else key
        for key in (group if isinstance(group, tuple) else [group])
    ]


def _read_name(keys: list[Any]) -> Any:
    return group_named(tuple(key["infinity"] * inf if isinstance(key, dict) else key for key in keys))


def group_named(keys: tuple[Any, ...]) -> Any:
    return keys[0] if len(keys) == 1 else keys


_LOW, _HIGH = _end(-inf), _end(inf)
_OF_AN_ANSWER = {
    "low": _LOW,
    "high": _HIGH,
    "range": Form(
        list[float | None],
        lambda ends: [_LOW.write(ends[0]), _HIGH.write(ends[1])],
        lambda ends: (_LOW.read(ends[0]), _HIGH.read(ends[1])),
    ),
    "groups": _optional(Form(list[Group], _write_groups, _read_groups)),
}

# Users get a batch's answers as a sequence or a mapping, like its queries. They travel as a list.
Shaped = Annotated[Any, _form(list[Answer])]
