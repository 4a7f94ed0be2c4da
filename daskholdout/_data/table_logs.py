"""Recognises the folder of a table with a log. Only the log says which of its files and rows are live."""

import re
from collections.abc import Iterable
from contextlib import suppress

from daskholdout._data import files
from daskholdout.errors import DataError

_ICEBERG_METADATA = re.compile(r"v?(\d+)(-[\w-]+)?(\.gz)?\.metadata\.json(\.gz)?")


def format_of(folder: files.Place) -> str | None:
    # The user may not be allowed to read the folders above their own files.
    with suppress(DataError):
        for name, log in (("Delta", "_delta_log"), ("Hudi", ".hoodie")):
            if files.is_folder(folder / log):
                return name
        if files.is_folder(folder / "metadata") and iceberg_versions(folder):
            return "Iceberg"
    return None


def iceberg_versions(folder: files.Place) -> dict[files.Place, int]:
    """The table's metadata files, each with its number."""
    listed = files.files_in(folder / "metadata", recursive=False)
    return {path: int(found[1]) for path in listed if (found := _ICEBERG_METADATA.fullmatch(path.name))}


def refuse_tables(folders: Iterable[files.Place]) -> None:
    """Refuse if any of the folders is such a table, or lies in one."""
    own = list(dict.fromkeys(folders))
    suspects = list(dict.fromkeys([*own, *files.folders_above(own)]))
    for folder, name in zip(suspects, files.each(format_of, suspects), strict=True):
        if name:
            fix = (
                "Export its rows with a Hudi reader, and use those."
                if name == "Hudi"
                else "Give that folder alone to `split` or `attach`, which read the log."
            )
            raise DataError(
                f"{files.shown(folder)} is {'an' if name == 'Iceberg' else 'a'} {name} table, "
                f"whose files may hold deleted or replaced rows. {fix}"
            )
