"""Notices when a frozen file changes."""

from collections.abc import Hashable

from daskholdout._data import files
from daskholdout._data.manifest import File, Manifest
from daskholdout._progress import track
from daskholdout.errors import DataChanged


class Watch:
    def __init__(self, manifest: Manifest) -> None:
        self._files = [(name, file) for name, split in manifest.splits.items() for file in split.files]
        self._paths = [file.path for _, file in self._files]
        self._last_intact = tuple(file.stamp for _, file in self._files)
        self._intact = {(file.path, file.stamp): True for _, file in self._files}

    def check(self) -> Hashable:
        """Raise DataChanged, or return a token that stays equal for as long as no file is touched."""
        if (found := tuple(files.stamps(self._paths))) == self._last_intact:
            return self._last_intact
        stamps = [self._present(*named, stamp) for named, stamp in zip(self._files, found, strict=True)]
        touched = [
            (file, stamp)
            for (_, file), stamp in zip(self._files, stamps, strict=True)
            if (file.path, stamp) not in self._intact
        ]
        if touched:
            with track("Checking the files", len(touched)) as advance:
                for file, stamp in touched:
                    intact = stamp.size == file.stamp.size and files.sha256(file.path) == file.sha256
                    self._intact[file.path, stamp] = intact
                    advance(1)
        for (name, file), stamp in zip(self._files, stamps, strict=True):
            if not self._intact[file.path, stamp]:
                raise DataChanged(
                    f"The {name} file {files.shown(file.path)} has changed since the study was created. "
                    "Restore it, or create a new study for the new data."
                )
        self._last_intact = tuple(stamps)
        return self._last_intact

    @staticmethod
    def _present(name: str, file: File, stamp: files.Stamp | None) -> files.Stamp:
        if stamp is None:
            raise DataChanged(
                f"The {name} file {files.shown(file.path)} is missing. "
                "Put it back, or move the study and its splits together."
            )
        return stamp
