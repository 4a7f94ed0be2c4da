"""A classifier's labels as plain values."""

from typing import Any

import numpy as np

from daskholdout._models.recognition import unsupported
from daskholdout._query.models.head import Label


def classes_of(model: Any) -> tuple[Label, ...]:
    """A classifier's labels. A regressor has none."""
    found = getattr(model, "classes_", None)
    if found is None:
        return ()
    if np.asarray(found).dtype.kind in "mM":
        raise unsupported(model, "dates or durations as labels", "Fit it on booleans, numbers or text.")
    labels = tuple(label.item() if isinstance(label, np.generic) else label for label in found)
    if not all(type(label) in (bool, int, float, str) for label in labels):
        raise unsupported(model, f"labels such as {labels[0]!r}", "Fit it on booleans, numbers or text.")
    return labels
