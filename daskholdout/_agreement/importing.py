"""The check that every model passes as it is imported."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from daskholdout._agreement import library, probes
from daskholdout._agreement.comparison import compare
from daskholdout._query.expr import col
from daskholdout._query.models.model import Model
from daskholdout._query.models.original import Original

_MOST_ROWS = 500
# Two objects can import alike and still predict differently, so each is checked for itself.
_passed: WeakKeyDictionary[Any, set[Hashable]] = WeakKeyDictionary()


def check_import(model: Model, original: Original, shown: pd.DataFrame | None) -> list[str]:
    """Refuse a model that differs on the rows of `shown`, or on generated ones. Returns any warnings."""
    inputs, samples = original.inputs, {}
    if shown is not None and len(shown):
        spread = shown.iloc[np.linspace(0, len(shown) - 1, min(len(shown), _MOST_ROWS), dtype=int)]
        samples["rows of columns="] = library.typed(inputs, [spread.iloc[:, each.place] for each in inputs])
    key = (model.digest, *(str(each.dtype) for each in inputs), *map(_fingerprint, samples.values()))
    passed = _passed.setdefault(original.fitted, set())
    if key in passed:
        return []
    # An expression's value cannot be chosen, so a twin of the model reads each input from its own column.
    if len({each.given._node for each in inputs if each.given._node.op == "col"}) < len(inputs):
        inputs = [replace(each, given=col(str(at))) for at, each in enumerate(inputs)]
        model = original.convert(inputs)
    names = [each.given._node.value for each in inputs]
    samples["rows made from its own thresholds and categories"] = probes.generate(model, inputs)
    doubts = [
        doubt
        for source, rows in samples.items()
        for doubt in compare(model, original, rows, rows.set_axis(names, axis=1), source)
    ]
    if not doubts:
        passed.add(key)
    return doubts[:1]


def _fingerprint(rows: pd.DataFrame) -> int:
    # A column that the model drops may hold anything, such as lists.
    plain = rows.astype(dict.fromkeys(rows.columns[rows.dtypes == np.dtype(object)], str))
    return int(pd.util.hash_pandas_object(plain, index=False).sum())
