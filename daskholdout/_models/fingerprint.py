"""A hash of a Python model that is the same in every process.

A pickle's own bytes will not do. They show which equal values happen to be one object, the order of each set,
and addresses in memory.
"""

import hashlib
import sys
from types import CodeType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np


def fingerprint(model: object) -> str:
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
