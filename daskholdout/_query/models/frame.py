"""What passes from one step of a pipeline to the next: expressions, where the library has an array."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from daskholdout._query.expr import Expr, when
from daskholdout._query.models.cores import Dense, Trees
from daskholdout._query.models.head import Head
from daskholdout._query.nodes import call


@dataclass(frozen=True, eq=False)
class Column:
    value: Expr
    # Where a sparse matrix would store nothing. XGBoost reads that as missing.
    absent: Expr | None = None
    # The value is known not to be infinite.
    finite: bool = False
    # The value is this expression with its nulls filled by this constant.
    filled: tuple[Expr, object] | None = None
    # The value is whether this code equals this number.
    one_hot: tuple[Expr, int] | None = None
    # The NumPy type of an input column, if the caller showed it.
    dtype: np.dtype[Any] | None = None


@dataclass(frozen=True, eq=False)
class Frame:
    columns: tuple[Column, ...]
    # Conditions under which the library would raise.
    refusals: tuple[Expr, ...] = ()
    sparse: bool = False
    single: bool | None = None  # whether it is float32, if that is known
    # Some step would have rounded to float32 if its input was that, and nothing showed whether it was.
    assumed_float64: bool = False

    @property
    def values(self) -> list[Expr]:
        return [column.value for column in self.columns]

    def pick(self, positions: list[int]) -> "Frame":
        columns = tuple(self.columns[position] for position in positions)
        dtypes = [column.dtype for column in columns if column.dtype is not None]
        known = 0 < len(dtypes) == len(columns)
        return replace(
            self, columns=columns, single=np.result_type(*dtypes) == np.float32 if known else self.single
        )

    def refusing(self, conditions: list[Expr]) -> "Frame":
        return replace(self, refusals=(*self.refusals, *conditions))

    def refusing_missing(self) -> "Frame":
        return self.refusing([value.is_null() for value in self.values if not value._node.never_null])

    def refusing_infinite(self) -> "Frame":
        return self.refusing([c.value.is_in([-math.inf, math.inf]) for c in self.columns if not c.finite])


class Estimator(NamedTuple):
    """The last step of a pipeline, imported."""

    features: list[Expr]
    core: Trees | Dense
    head: Head
    takes_missing: bool
    largest: float = math.inf  # the library raises for a feature larger in size than this
    refusals: tuple[Expr, ...] = ()


def is_missing(value: object) -> bool:
    return type(value).__name__ == "NAType" or value is None or bool(value != value)


def null_where(condition: Expr, value: Expr | float) -> Expr:
    return when(condition).then(None).otherwise(value)


def to_single(value: Expr) -> Expr:
    return Expr(call("to_single", value._node))
