"""The frozen snapshot that a study is bound to: its files, their contents and one schema."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from daskholdout._data import cluster, files, finding, parquet
from daskholdout._data.hive import Partition
from daskholdout._progress import track
from daskholdout._query.dtypes import DType
from daskholdout.errors import DataError, StudyError, UsageError

if TYPE_CHECKING:
    from distributed import Client

VERSION = 1
SPLIT_NAMES = ("train", "validation", "holdout")


# These classes have no repr of their fields: Dask logs the arguments of a failed task.
@dataclass(frozen=True, repr=False, slots=True)
class Piece:
    """One row group: all that a worker needs to read it."""

    path: str
    row_group: int
    rows: int
    partition: Partition = ()


@dataclass(frozen=True, repr=False)
class File:
    path: files.Place
    sha256: str
    stamp: files.Stamp
    row_groups: tuple[int, ...]
    partition: Partition


@dataclass(frozen=True, repr=False)
class Split:
    files: tuple[File, ...]

    @property
    def rows(self) -> int:
        return sum(sum(file.row_groups) for file in self.files)

    @cached_property
    def pieces(self) -> list[Piece]:
        return [
            Piece(str(file.path), index, rows, file.partition)
            for file in self.files
            for index, rows in enumerate(file.row_groups)
            if rows
        ]


@dataclass(frozen=True, repr=False)
class Manifest:
    schema: dict[str, DType]
    splits: dict[str, Split]

    @cached_property
    def fingerprint(self) -> str:
        contents = (
            json.dumps([file.sha256, sorted(file.partition)]) for file in self.splits["holdout"].files
        )
        return hashlib.sha256("\n".join(sorted(contents)).encode()).hexdigest()

    @cached_property
    def float32_columns(self) -> set[str]:
        """The columns stored as float32.

        The schema has one kind of float, so each split's first file is read.
        """
        narrow = {name for name, dtype in self.schema.items() if dtype.kind == "float"}
        for split in self.splits.values():
            if narrow:
                with parquet.opened(split.files[0].path) as file:
                    narrow &= {each.name for each in file.schema_arrow if each.type == "float"}
        return narrow

    def to_json(self, base: Path) -> str:
        """The manifest's text, for the study whose folder is `base`."""
        base = files.absolute(base)
        document = {
            "version": VERSION,
            "schema": [{"name": name, **dtype._asdict()} for name, dtype in self.schema.items()],
            "splits": {
                name: [_file_to_json(file, base) for file in split.files]
                for name, split in self.splits.items()
            },
        }
        return json.dumps(document, indent=1)

    @classmethod
    def from_json(cls, text: str, base: Path) -> Self:
        base = files.absolute(base)
        try:
            document = json.loads(text)
            if document["version"] != VERSION:
                raise StudyError(
                    f"The manifest of {base} has version {document['version']}, but this release reads "
                    f"version {VERSION}. Upgrade daskholdout."
                )
            return cls(
                {column["name"]: DType(column["kind"], column["zone"]) for column in document["schema"]},
                {name: _split_from_json(entries, base) for name, entries in document["splits"].items()},
            )
        except (ValueError, KeyError, TypeError, AttributeError):
            raise StudyError(f"The manifest of {base} is damaged. Restore it from a backup.") from None


def _file_to_json(file: File, base: Path) -> dict[str, Any]:
    if files.is_remote(file.path):
        return {**vars(file), "path": str(file.path)}
    relative = os.path.relpath(file.path, base) if file.path.drive == base.drive else file.path
    return {**vars(file), "path": str(file.path), "relative_path": Path(relative).as_posix()}


def _split_from_json(entries: list[dict[str, Any]], base: Path) -> Split:
    """Read a split. Its files are looked for relative to the study first, and then where they were frozen."""
    local = [entry for entry in entries if not files.is_remote(entry["path"])]
    moved = {entry["path"]: Path(os.path.normpath(base / entry["relative_path"])) for entry in local}
    if not any(map(files.is_file, moved.values())):
        moved = {}
    return Split(
        tuple(
            File(
                moved.get(entry["path"]) or files.recorded(entry["path"]),
                entry["sha256"],
                files.Stamp(*entry["stamp"]),
                tuple(entry["row_groups"]),
                tuple((name, value) for name, value in entry["partition"]),
            )
            for entry in entries
        )
    )


def freeze(sources: Mapping[str, files.Locations], client: "Client | None" = None) -> Manifest:
    """Record the Parquet files of each split as they are now. With a client, its workers read them."""
    if "holdout" not in sources or not set(sources) <= set(SPLIT_NAMES):
        raise UsageError(f"Name a holdout, and at most a train and a validation split, not {list(sources)}.")
    for name, source in sources.items():
        if not isinstance(source, str | os.PathLike | list | tuple):
            raise UsageError(
                f"The {name} split must be a path to Parquet, not a {type(source).__name__}. "
                "`split` writes Parquet splits from a table in memory."
            )
    found = finding.find({name: sources[name] for name in SPLIT_NAMES if name in sources})
    found = {name: _only_parquet(name, candidates) for name, candidates in found.items()}
    tasks = [partial(_freeze_file, one) for candidates in found.values() for one in candidates]
    with track("Freezing the splits", len(tasks)) as advance:
        frozen = cluster.run(client, tasks, lambda _: advance(1))
    splits, in_order = {}, iter(frozen)
    for name, candidates in found.items():
        splits[name] = Split(tuple(file for _, file in islice(in_order, len(candidates)) if file))
        if not splits[name].files:
            raise DataError(f"The {name} split has no rows. Name files that hold some.")
    _refuse_overlap(splits)
    return Manifest(parquet.unified_schema([footer for footer, _ in frozen]), splits)


def _freeze_file(found: finding.Found) -> tuple[parquet.Footer, File | None]:
    # Stamped first, so that a write from here on is noticed.
    stamp = files.stamp(found.path)
    footer = parquet.read_footer(found)
    if not (stamp and any(footer.row_groups)):
        return footer, None
    return footer, File(footer.path, files.sha256(footer.path), stamp, footer.row_groups, footer.partition)


def _only_parquet(name: str, candidates: list[finding.Found]) -> list[finding.Found]:
    advice = "`split` (`daskholdout split`) writes Parquet splits from CSV and other tables."
    kept = []
    for candidate in candidates:
        if files.is_parquet(candidate.path):
            kept.append(candidate)
        elif candidate.named:
            raise DataError(f"{files.shown(candidate.path)} is not a Parquet file. {advice}")
    if not kept:
        raise DataError(f"The {name} split has no Parquet files. {advice}")
    return kept


def _refuse_overlap(splits: Mapping[str, Split]) -> None:
    owners: dict[str, tuple[str, File]] = {}
    for name, split in splits.items():
        for file in split.files:
            owner, twin = owners.setdefault(file.sha256, (name, file))
            if owner != name:
                copy = "" if twin.path == file.path else f", as its copy {files.shown(file.path)}"
                raise DataError(
                    f"{files.shown(twin.path)} is in both the {owner} and the {name} split{copy}. "
                    "Splits must share no rows: give each its own files, or make them with `split`."
                )
