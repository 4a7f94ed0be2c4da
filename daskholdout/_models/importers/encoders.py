"""scikit-learn's encoders of categories as expressions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from daskholdout._models.frame import DOUBLE, Feature, Frame, is_missing
from daskholdout._models.recognition import unsupported
from daskholdout._query.expr import Expr, lit, when


class _Categories:
    """One column's categories. A table has an entry for each of them, and then one for unseen values."""

    def __init__(self, step: Any, position: int, column: Feature) -> None:
        categories = list(step.categories_[position])
        self.unseen = len(categories)
        self.known = {c: index for index, c in enumerate(categories) if not is_missing(c)}
        missing = [index for index, category in enumerate(categories) if is_missing(category)]
        # Looking the fill up here lets text such as "missing" fill a column of numbers.
        self._value, fill = column.filled or (column.value, None)
        if len(missing) > 1 or (not is_missing(fill) and any(c is None for c in categories)):
            raise unsupported(
                step,
                "None as a category apart from NaN",
                "A study has one kind of null: replace None with NaN, and fit again.",
            )
        if is_missing(fill):
            self.of_null = missing[0] if missing else self.unseen
        else:
            self.of_null = self.known.get(fill, self.unseen)
            if isinstance(fill, str) and not all(isinstance(category, str) for category in self.known):
                self.known.pop(fill, None)
        self._input = column.source
        self._raises_for_unseen = getattr(step, "handle_unknown", None) == "error"
        if source := column.source:
            source.categories = list(self.known)
            if step.categories_[position].dtype.kind in "OU":
                source.held_as = source.held_as or "object"
            if any(category is None for category in categories):
                source.null = None
        grouped = step._default_to_infrequent_mappings[position] if step._infrequent_enabled else None
        self.has_infrequent = grouped is not None
        self.codes: list[Any] = list(range(len(categories)) if grouped is None else grouped)

    def look_up(self, table: Sequence[Any]) -> Expr:
        if self._input and self.of_null != self.unseen:
            is_alike = table[self.of_null] == table[self.unseen] and not self._raises_for_unseen
            self._input.tells_null_from_unseen |= not is_alike
        mapping = {category: table[index] for category, index in self.known.items()}
        found = self._value.replace_strict(mapping, default=table[self.unseen])
        if is_missing(table[self.of_null]):
            return found
        if any(map(is_missing, table)):
            return when(self._value.is_null()).then(table[self.of_null]).otherwise(found)
        return found.fill_null(table[self.of_null])

    def is_one_of(self, categories: list[Any], *, or_null: bool) -> Expr:
        if not categories:
            return self._value.is_null() if or_null else lit(False)
        found = self._value == categories[0] if len(categories) == 1 else self._value.is_in(categories)
        return found.fill_null(or_null)

    def is_unseen(self) -> Expr:
        return ~self.is_one_of(list(self.known), or_null=self.of_null != self.unseen)


def _read(step: Any, frame: Frame) -> tuple[Frame, list[_Categories]]:
    features = [_Categories(step, position, column) for position, column in enumerate(frame.columns)]
    if getattr(step, "handle_unknown", None) == "error":
        frame = frame.refusing([feature.is_unseen() for feature in features])
    return frame, features


def encode_one_hot(step: Any, frame: Frame) -> Frame:
    frame, features = _read(step, frame)
    dropped = step._drop_idx_after_grouping
    columns = []
    for position, feature in enumerate(features):
        slots = range(max(feature.codes) + 1)
        pooled = feature.has_infrequent and step.handle_unknown in ("infrequent_if_exist", "warn")
        table = [*feature.codes, slots[-1] if pooled else -1]
        code = feature.look_up(table)
        members: list[list[Any]] = [[] for _ in slots]
        for category, index in feature.known.items():
            members[table[index]].append(category)
        for slot in slots:
            if dropped is not None and dropped[position] == slot:
                continue
            or_null = bool(table[feature.of_null] == slot)
            if slot == table[feature.unseen]:
                others = [category for group in members[:-1] for category in group]
                hot = ~feature.is_one_of(others, or_null=not or_null)
            else:
                hot = feature.is_one_of(members[slot], or_null=or_null)
            absent = ~hot if step.sparse_output else None
            columns.append(
                Feature(hot, absent, finite=True, one_hot=(code, slot), dtype=np.dtype(step.dtype))
            )
    return replace(frame, columns=tuple(columns), sparse=step.sparse_output)


def encode_ordinal(step: Any, frame: Frame) -> Frame:
    frame, features = _read(step, frame)
    columns = []
    for position, feature in enumerate(features):
        # The grouping of infrequent categories leaves out the missing one, which is last.
        table = feature.codes + [None] * (feature.unseen - len(feature.codes))
        if position in step._missing_indices:
            table[step._missing_indices[position]] = step.encoded_missing_value
        table.append(step.unknown_value)
        table = [None if is_missing(code) else float(np.dtype(step.dtype).type(code)) for code in table]
        columns.append(Feature(feature.look_up(table), finite=True, dtype=np.dtype(step.dtype)))
    return replace(frame, columns=tuple(columns))


def encode_by_target(step: Any, frame: Frame) -> Frame:
    frame, features = _read(step, frame)
    means = np.atleast_1d(step.target_mean_)
    columns = [
        Feature(features[index // len(means)].look_up([*encoding, means[index % len(means)]]), finite=True)
        for index, encoding in enumerate(step.encodings_)
    ]
    return replace(frame, columns=tuple(columns)).as_array(DOUBLE)
