"""The holdout's sums, on their way from the scan to the accountant. No other module imports this one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from daskholdout._core.sums import AnySums


# A traceback may be logged with its variables, so this shows no values.
@dataclass(frozen=True, repr=False)
class HoldoutSums:
    by_measure: Mapping[Any, AnySums]
