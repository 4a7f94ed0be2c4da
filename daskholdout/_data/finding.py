"""Expands files, folders and globs into the files of a table."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from daskholdout._data import files, table_logs
from daskholdout._data.files import Locations, Place, explained, is_file, is_folder, place, shown, target
from daskholdout._data.stores import Url
from daskholdout.errors import DataError

_WILDCARD = re.compile(r"[*?[]")


class Found(NamedTuple):
    path: Place
    folders: tuple[str, ...]  # those of its folders whose names may be partition values
    named: bool  # asked for by name, so never skipped as a stray


def find(groups: Mapping[str, Locations]) -> dict[str, list[Found]]:
    """Expand each group's files, folders and globs, in a stable order and without repeats."""
    expanded = {
        name: [_expand(place(one)) for one in (group if isinstance(group, list | tuple) else [group])]  # type: ignore[arg-type]
        for name, group in groups.items()
    }
    roots = [root for group in expanded.values() for root, _, _ in group]
    shared = len(os.path.commonprefix([root.parts for root in roots]))  # noqa: RUF071  (whole parts)
    found: dict[str, list[Found]] = {}
    for name, group in expanded.items():
        distinct: dict[Place, Found] = {}
        for root, paths, named in group:
            # `year=2023` is a partition even when it is named outright, unless everything lies inside it.
            above = [*takewhile(lambda part: "=" in part, reversed(root.parts[shared:]))][::-1]
            for path in paths:
                folders = (*above, *path.parent.parts[len(root.parts) :])
                distinct.setdefault(target(path), Found(path, folders, named))
        found[name] = list(distinct.values())
        # A link may lead into a table, and a table may hold links.
        table_logs.refuse_tables(
            [
                *(root for root, _, _ in group),
                *(path.parent for path in distinct),
                *(one.path.parent for one in distinct.values()),
            ]
        )
    return found


def _expand(path: Place) -> tuple[Place, Sequence[Place], bool]:
    """The folder that the search starts from, the files, and whether the path named one outright."""
    with explained("read", path):
        if is_file(path) if isinstance(path, Url) else path.is_file():
            return path.parent, [path], True
        found: Sequence[Place] | None
        if is_folder(path):
            root = path
            found = _objects(path, ()) if isinstance(path, Url) else list(_walk(path))
        else:
            root = type(path)(*takewhile(lambda part: not _WILDCARD.search(part), path.parts))
            pattern = path.parts[len(root.parts) :]
            found = _glob(root, pattern) if pattern else None
        if found is None:
            raise DataError(f"There is no file or folder at {shown(path)}. Check the path.")
        return root, sorted(found, key=natural_order), False


def _glob(root: Place, pattern: Sequence[str]) -> Sequence[Place] | None:
    if isinstance(root, Url):
        return _objects(root, pattern) or None
    matches = map(Path, glob.glob(str(Path(*pattern)), root_dir=root, recursive=True))  # noqa: PTH207
    visible = [root / match for match in matches if not any(map(_is_hidden, match.parts))]
    return [file for match in visible for file in _walk(match)] if visible else None


def _walk(path: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in ancestors:
        for child in path.iterdir():
            if not _is_hidden(child.name):
                yield from _walk(child, (*ancestors, real))


def _objects(root: Url, pattern: Sequence[str]) -> list[Place]:
    below = {path: path.parts[len(root.parts) :] for path in files.files_in(root)}
    return [
        path for path, parts in below.items() if _lies_in(parts, pattern) and not any(map(_is_hidden, parts))
    ]


def _lies_in(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the pattern matches this path or a folder above it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _lies_in(parts, pattern[1:]) or _lies_in(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _lies_in(parts[1:], pattern[1:])


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def natural_order(path: Place) -> tuple[list[str | int], str]:
    """Puts part.2 before part.10, the order in which they were written."""
    runs = re.split(r"([0-9]+)", path.as_posix())
    return [int(run) if index % 2 else run for index, run in enumerate(runs)], path.as_posix()
