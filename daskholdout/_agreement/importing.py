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
    inputs, given = original.inputs, None
    if shown is not None and len(shown):
        places = np.linspace(0, len(shown) - 1, min(len(shown), _MOST_ROWS), dtype=int)
        given = shown.iloc[places, [each.place for each in inputs]]
    key = (
        model.digest,
        *(str(each.dtype) for each in inputs),
        None if given is None else _fingerprint(given),
    )
    passed = _passed.setdefault(original.fitted, set())
    if key in passed:
        return []
    # An expression's value cannot be chosen, so a twin of the model reads each input from its own column.
    if len({each.given._node for each in inputs if each.given._node.op == "col"}) < len(inputs):
        inputs = [replace(each, given=col(str(at))) for at, each in enumerate(inputs)]
        model = original.convert(inputs)
    columns, source = probes.generate(model, inputs), "made from its own thresholds and categories"
    if given is not None:
        # A library's time goes mostly to each call, and little to each row.
        columns = [pd.concat([given.iloc[:, at], made]).infer_objects() for at, made in enumerate(columns)]
        source = f"taken from columns= or {source}"
    rows = library.typed(inputs, columns)
    stored = rows.set_axis([each.given._node.value for each in inputs], axis=1)
    if not (doubts := compare(model, original, rows, stored, f"rows {source}")):
        passed.add(key)
    return doubts


def _fingerprint(rows: pd.DataFrame) -> int:
    # A column that the model drops may hold anything, such as lists.
    columns = (column.astype(str) if column.dtype == object else column for _, column in rows.items())
    return hash(tuple(pd.util.hash_pandas_object(column, index=False).sum() for column in columns))
