"""A forked child inherits connections and locks, but not the threads that serve them."""

import os

from daskholdout.errors import StudyError

_WAY_OUT = (
    "Ask in the parent, where ask_many and submit already use every core. Or start the processes with "
    'multiprocessing.get_context("spawn") or joblib\'s default backend, and open the study in each.'
)

_process_with_dask: int | None = None


def refusal(what: str) -> StudyError:
    return StudyError(f"{what} Nothing was spent. {_WAY_OUT}")


def note_dask() -> None:
    """Dask keeps thread pools in globals, and a child would wait on them for ever."""
    global _process_with_dask
    if _process_with_dask not in (None, os.getpid()):
        raise refusal("This process was forked from one that had used Dask, so it cannot use Dask itself.")
    _process_with_dask = os.getpid()
