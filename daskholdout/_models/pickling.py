"""A snapshot of a Python model that holds the user's own code, and not just its name."""

import io
import sys
import sysconfig
import threading
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from daskholdout._arguments import shorten
from daskholdout._models.fingerprint import fingerprint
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
            sha256 = fingerprint(model)
        finally:
            for module in self._copied.values():
                cloudpickle.unregister_pickle_by_value(module)
        return Snapshot(self._buffer.getvalue(), sha256, sorted(self._seen - self._copied.keys()))

    def reducer_override(self, part: Any) -> Any:
        if isinstance(part, type | FunctionType | ModuleType):
            name = part.__name__ if isinstance(part, ModuleType) else part.__module__
            if name not in self._seen and (module := sys.modules.get(name)):
                self._seen.add(name)
                is_new = name not in cloudpickle.list_registry_pickle_by_value()
                if self._copies_modules and is_new and _is_the_users(module):
                    cloudpickle.register_pickle_by_value(module)
                    self._copied[name] = module
        return super().reducer_override(part)


def _is_the_users(module: ModuleType) -> bool:
    """Whether a module is the user's own, and so may be edited between runs, unlike an installed one."""
    path = PurePath(getattr(module, "__file__", None) or "")
    return (
        path.suffix == ".py"
        and module.__name__.partition(".")[0] != "daskholdout"
        and not {"site-packages", "dist-packages"} & set(path.parts)
        and not path.is_relative_to(sysconfig.get_path("stdlib"))
    )
