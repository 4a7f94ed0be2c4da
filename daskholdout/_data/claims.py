"""Marks a holdout as used, since a second study on it would start a fresh budget."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from daskholdout._data import files, marks
from daskholdout._data.manifest import Manifest
from daskholdout.errors import DataError, StudyError

_FRESH_BUDGET = (
    "A second study would start a fresh budget, and its intervals would not account for what the first "
    "released."
)
_INSIST = "`reuse_holdout=True` (`--reuse-holdout`)"


@contextmanager
def claim(manifest: Manifest, named: files.Locations, study: Path, *, insist: bool) -> Iterator[str | None]:
    """Yield a warning, if one is due. The marks stay only if the body succeeds.

    `named` is the holdout as the user gave it.
    """
    with ExitStack() as undo:

        def write(mark: files.Place) -> bool:
            if is_first := files.create_text(mark, f"{files.absolute(study)}\n"):
                undo.callback(files.remove, mark)
            return is_first

        folders = marks.split_folders(manifest)
        for folder in folders:
            _claim_split(folder, write, insist)
        caution = None if folders else _claim_other(manifest, named, write)
        yield None if insist else caution
        undo.pop_all()


def _claim_split(folder: files.Place, write: Callable[[files.Place], bool], insist: bool) -> None:
    try:
        is_first = write(mark := folder / marks.MARK)
    except DataError as error:
        if insist:
            return
        raise StudyError(
            f"The holdout cannot be marked as used. {error} Or pass {_INSIST} to go on without the mark."
        ) from None
    if not (is_first or insist):
        raise StudyError(
            f"The holdout in {folder} is already used by the study {files.read_text(mark).strip()}. "
            f"{_FRESH_BUDGET} Open that study, or pass {_INSIST} to insist."
        )


def _claim_other(
    manifest: Manifest, named: files.Locations, write: Callable[[files.Place], bool]
) -> str | None:
    """Mark files that `split` did not write. A used one only warns, as its rows may have been replaced."""
    paths = [files.target(file.path) for file in manifest.splits["holdout"].files]
    beside = [_beside(path) for path in [*paths, *files.folders_above(paths)] if files.has_parent(path)]
    for mark, study in zip(beside, files.each(_study_in, beside), strict=True):
        if study:
            return (
                f"This holdout is already used by the study {study}, as {files.shown(mark)} says. "
                f"{_FRESH_BUDGET} Open that study. If the rows are new, delete that file; "
                f"to insist, pass {_INSIST}."
            )
    given = map(files.place, [named] if isinstance(named, str | os.PathLike) else named)
    folders = [path for path in given if files.has_parent(path) and files.is_folder(path)]
    loose = [path for path in paths if not any(folder in path.parents for folder in folders)]
    try:
        for path in [*folders, *loose]:
            write(_beside(path))
    except DataError as error:
        return (
            f"The holdout cannot be marked as used, so another study on it goes unnoticed. {error} "
            f"{_FRESH_BUDGET} Make sure that this is the only one, and pass {_INSIST} to say so."
        )
    return None


def _beside(path: files.Place) -> files.Place:
    """The mark for a path.

    It is not inside a folder of Parquet files, where some readers would stumble on it.
    """
    return path.with_name(f".{path.name}.used-by.txt")


def _study_in(mark: files.Place) -> str | None:
    # The user may not be allowed to read the folders above the holdout.
    with suppress(DataError):
        return files.read_text(mark).strip()
    return None
