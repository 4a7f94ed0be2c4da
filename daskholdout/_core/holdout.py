"""The holdout's sums, on their way from the scan to the accountant. No other module imports this one."""

from collections.abc import Callable
from typing import Any, NamedTuple

from daskholdout._core.sums import RankSums, Sums


class HoldoutSums(NamedTuple):
    of: Callable[[Any], Sums | RankSums]  # by measure
