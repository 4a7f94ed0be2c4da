"""Pickles a Python model with the user's own code, and not just its name, and hashes it."""

import hashlib
import io
import sys
import sysconfig
import threading
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from daskholdout._arguments import shorten
from daskholdout.errors import QueryError

# cloudpickle's list of modules to copy is global.
_REGISTERING = threading.Lock()


class ModelSnapshot(NamedTuple):
    data: bytes
    sha256: str
    modules: list[str]  # those that loading it imports


def snapshot(model: object) -> ModelSnapshot:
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

    def snapshot(self, model: object) -> ModelSnapshot:
        try:
            self.dump(model)
            sha256 = _fingerprint(model)
        finally:
            for module in self._copied.values():
                cloudpickle.unregister_pickle_by_value(module)
        return ModelSnapshot(self._buffer.getvalue(), sha256, sorted(self._seen - self._copied.keys()))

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


def _fingerprint(model: object) -> str:
    """A hash of the model that is the same in every process.

    A pickle's own bytes will not do. They show which equal values happen to be one object, the order of each
    set, and addresses in memory.
    """
    digest = hashlib.sha256()
    _ByValue(SimpleNamespace(write=digest.update)).dump(model)
    return digest.hexdigest()


class _ByValue(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes a stand-in for each part that would vary. What it writes cannot be loaded."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        # cloudpickle gives each copied class a random id.
        random_ids = getattr(cloudpickle.cloudpickle, "_DYNAMIC_CLASS_TRACKER_BY_ID", ())
        self._texts: dict[str | bytes, str | bytes] = dict.fromkeys(list(random_ids), "class id")
        self._bunch = getattr(sys.modules.get("sklearn.utils"), "Bunch", None)
        self._storage = getattr(sys.modules.get("torch"), "TypedStorage", None)

    def persistent_id(self, part: Any) -> Any:
        kind = type(part)
        if kind is str or kind is bytes:
            return self._texts.setdefault(part, part)
        if kind is int or kind is float:
            return None
        if kind is tuple:
            return ["tuple", *part]
        if kind in (set, frozenset) and all(type(each) in (str, bytes, int, float) for each in part):
            return [kind.__name__, *sorted(part, key=repr)]
        if kind is dict and "_stop_words_id" in part:
            # scikit-learn's text vectorizers note an address here whenever they run.
            return ["vectorizer", *(item for item in part.items() if item[0] != "_stop_words_id")]
        if kind is self._bunch:
            # It has attributes that loading drops.
            return ["bunch", *part.items()]
        if kind is CodeType:
            # A notebook gives its cells new file names in each run.
            return part.replace(co_filename="", co_firstlineno=1)
        if kind is np.ndarray:
            return ["array", part.dtype, part.shape, part.flags.fnc, _contents(part)]
        if isinstance(part, np.number | np.bool_):
            return ["number", part.dtype.str, part.tobytes()]
        if isinstance(part, np.dtype) and part.kind in "biufcOSUMm" and not part.metadata:
            return ["dtype", part.str]
        if kind is self._storage:
            # PyTorch's own pickle names each tensor's memory by its address.
            raw = sys.modules["torch"].empty(0, dtype=sys.modules["torch"].uint8).set_(part.untyped().cpu())
            return ["storage", str(part.dtype), str(part.device), raw.numpy()]
        return None


def _contents(array: Any) -> Any:
    if array.dtype.names:
        # The padding between a record's fields, as in scikit-learn's trees, holds whatever was in memory.
        return [_contents(array[field]) for field in array.dtype.names]
    return array.tolist() if array.dtype.hasobject else hashlib.sha256(array.tobytes()).digest()
