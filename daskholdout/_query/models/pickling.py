"""A snapshot of a Python model that holds the user's own code, and not just its name."""

import hashlib
import io
import sys
import sysconfig
import threading
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from daskholdout._arguments import shorten
from daskholdout.errors import QueryError

# cloudpickle's list of modules to copy is global.
_REGISTERING = threading.Lock()


class Snapshot(NamedTuple):
    data: bytes
    sha256: str
    modules: list[str]  # those that loading it imports


def snapshot(model: object) -> Snapshot:
    with _REGISTERING:
        # A module of the user's may hold what cannot be copied, such as a lock. Then its name must do.
        for copies_modules in (True, False):
            try:
                return _Pickler(copies_modules).snapshot(model)
            except Exception as error:
                fault = shorten(f"{type(error).__name__}: {error}")
    raise QueryError(
        f"The model cannot be pickled ({fault}). Keep open files, locks and connections out of it."
    )


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, copies_modules: bool) -> None:
        super().__init__(buffer := io.BytesIO())
        self._buffer, self._copies_modules = buffer, copies_modules
        self._seen: set[str] = set()
        self._copied: dict[str, ModuleType] = {}

    def snapshot(self, model: object) -> Snapshot:
        try:
            self.dump(model)
        finally:
            for module in self._copied.values():
                cloudpickle.unregister_pickle_by_value(module)
        data = stable = self._buffer.getvalue()
        # cloudpickle gives each copied class a random id, which would make it a new model in each process.
        for random_id in list(getattr(cloudpickle.cloudpickle, "_DYNAMIC_CLASS_TRACKER_BY_ID", ())):
            stable = stable.replace(random_id.encode(), b"")
        modules = sorted(self._seen - self._copied.keys())
        return Snapshot(data, hashlib.sha256(stable).hexdigest(), modules)

    def reducer_override(self, part: Any) -> Any:
        if isinstance(part, type | FunctionType | ModuleType):
            name = part.__name__ if isinstance(part, ModuleType) else part.__module__
            if name not in self._seen and (module := sys.modules.get(name)):
                self._seen.add(name)
                is_new = name not in cloudpickle.list_registry_pickle_by_value()
                if self._copies_modules and is_new and _is_the_users(module):
                    cloudpickle.register_pickle_by_value(module)
                    self._copied[name] = module
        if type(part) is np.ndarray and part.dtype.names and not part.dtype.hasobject:
            # The padding between a record's fields, as in scikit-learn's trees, holds whatever was in memory.
            clean = np.zeros(part.shape, part.dtype)
            for field in part.dtype.names:
                clean[field] = part[field]
            return np.ndarray, (part.shape, part.dtype, bytearray(clean.reshape(-1).view(np.uint8)))
        return super().reducer_override(part)


def _is_the_users(module: ModuleType) -> bool:
    """An installed module is the same wherever the model runs. The user's own is edited between runs."""
    path = PurePath(getattr(module, "__file__", None) or "")
    return (
        path.suffix == ".py"
        and module.__name__.partition(".")[0] != "daskholdout"
        and not {"site-packages", "dist-packages"} & set(path.parts)
        and not path.is_relative_to(sysconfig.get_path("stdlib"))
    )
