"""The holdout's sums, on their way from the scan to the accountant. No other module imports this one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from daskholdout._core.sums import AnySums


class HoldoutSums(NamedTuple):
    by_measure: Mapping[Any, AnySums]
