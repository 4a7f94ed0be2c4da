"""A folder of splits: where each lies, and the record that `split` left beside them."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from daskholdout._data import files
from daskholdout._data.manifest import SPLIT_NAMES, Manifest
from daskholdout.errors import DataError

VERSION = 1
RECORD = "daskholdout-split.json"
MARK = "holdout-used-by.txt"


class _Record(NamedTuple):
    key: tuple[str, ...] | None
    time: str | None
    has_seed: bool


def write_record(folder: files.Place, record: Mapping[str, object]) -> None:
    """Write how the table was split. Analysts can read it, so nothing in it locates the holdout's rows."""
    files.create_text(folder / RECORD, json.dumps({"version": VERSION, **record}, indent=1) + "\n")


def locate(splits_folder: files.Location) -> dict[str, files.Place]:
    """The splits in a folder, each either a folder such as `train` or a file such as `train.parquet`."""
    folder = files.place(splits_folder)
    advice = "Make the splits with `split`, or name each one with `train=` and `holdout=`."
    if not files.is_folder(folder):
        raise DataError(f"There is no folder of splits at {folder}. {advice}")
    if files.is_file(folder / files.UNFINISHED):
        raise DataError(f"`split` has not finished writing {folder}. Wait, or empty it and split again.")
    located = {}
    for name in SPLIT_NAMES:
        paths = [
            path for suffix in ("", *files.PARQUET_SUFFIXES) if files.exists(path := folder / (name + suffix))
        ]
        if len(paths) > 1:
            raise DataError(f"{folder} has both {paths[0].name} and {paths[1].name}. Remove one of them.")
        if paths:
            located[name] = paths[0]
    if "holdout" not in located:
        raise DataError(f"{folder} has no `holdout` folder and no `holdout.parquet`. {advice}")
    return located


def records_with_seed(manifest: Manifest) -> list[files.Place]:
    """The records that hold their split's seed, as those of earlier releases do."""
    records = (folder / RECORD for folder in split_folders(manifest))
    return [record for record in records if _read_record(record).has_seed]


def split_key(manifest: Manifest) -> tuple[str, ...] | None:
    """The key that `split` kept on one side, if it wrote this holdout with one."""
    keys = {_read_record(folder / RECORD).key for folder in split_folders(manifest)}
    return keys.pop() if len(keys) == 1 else None


def is_split_in_time(manifest: Manifest) -> bool:
    """Whether `split` wrote this holdout from the rows after a cutoff."""
    folders = split_folders(manifest)
    return bool(folders) and all(_read_record(folder / RECORD).time is not None for folder in folders)


def is_train_the_past(manifest: Manifest) -> bool:
    """Whether train is what that same split put before the cutoff."""
    own = {folder / "train" for folder in split_folders(manifest)}
    train = manifest.splits["train"].files
    return is_split_in_time(manifest) and all(files.target(file.path).parent in own for file in train)


def _read_record(path: files.Place) -> _Record:
    try:
        record = json.loads(files.read_text(path))
        if record["version"] != VERSION:
            raise DataError(f"{path} was written by another release. Upgrade daskholdout.")
        return _Record(tuple(record["key"]) if record["key"] else None, record.get("time"), "seed" in record)
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{path} is damaged. Restore it, or split the table again.") from None


def split_folder_of(path: files.Place) -> files.Place | None:
    """The destination of the `split` that wrote this file, if one did."""
    folder = path.parent.parent
    is_in_split = path.parent.name in SPLIT_NAMES and files.has_parent(path.parent)
    return folder if is_in_split and files.is_file(folder / RECORD) else None


def split_folders(manifest: Manifest) -> list[files.Place]:
    paths = (files.target(file.path) for file in manifest.splits["holdout"].files)
    one_of_each = {path.parent: path for path in paths if path.parent.name == "holdout"}
    return sorted(filter(None, map(split_folder_of, one_of_each.values())), key=str)
