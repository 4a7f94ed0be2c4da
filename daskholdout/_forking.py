"""A forked child inherits connections and locks, but not the threads that serve them."""

import os
from collections.abc import Callable

from daskholdout.errors import StudyError

_WAY_OUT = (
    "Ask in the parent, where ask_many and submit already use every core. Or start the processes with "
    'multiprocessing.get_context("spawn") or joblib\'s default backend, and open the study in each.'
)

_process_with_dask: int | None = None
_connections: set["Connection"] = set()


def refusal(what: str) -> StudyError:
    return StudyError(f"{what} Nothing was spent. {_WAY_OUT}")


def note_dask() -> None:
    """Dask keeps thread pools in globals, and a child would wait on them for ever."""
    global _process_with_dask
    if _process_with_dask not in (None, os.getpid()):
        raise refusal("This process was forked from one that had used Dask, so it cannot use Dask itself.")
    _process_with_dask = os.getpid()


class Connection:
    """An open study's connection, which only the process that opened it may use or close."""

    def __init__(self, location: str, close: Callable[[], None]) -> None:
        self.location, self._close, self._process = location, close, os.getpid()
        _connections.add(self)

    @property
    def is_inherited(self) -> bool:
        return self._process != os.getpid()

    def release(self) -> None:
        if not self.is_inherited:
            _connections.discard(self)
            self._close()


def require_not_inherited(folder: str) -> None:
    """SQLite would believe that the child holds the parent's locks, and could damage the ledger."""
    if any(each.is_inherited and each.location == folder for each in list(_connections)):
        raise refusal(f"This process was forked from one that had {folder} open.")
