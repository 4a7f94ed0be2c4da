"""The holdout's sums, on their way from the scan to the accountant. No other module imports this one."""

from collections.abc import Callable
from typing import Any, NamedTuple

from daskholdout._core.sums import AnySums


class HoldoutSums(NamedTuple):
    of: Callable[[Any], AnySums]  # by measure
