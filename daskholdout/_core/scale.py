"""The fixed-point scale. Sums on it are integers, so no order of addition can change them."""

from typing import NamedTuple

SCALE_BITS = 30
U = 1 << SCALE_BITS
# A value is rounded to the scale at most twice, by half a step each time: for its row, and for its unit.
ROUNDING = 1 / U + 1e-15


class Range(NamedTuple):
    """Maps between a query's own units and the scale."""

    low: float
    high: float

    def point(self, value: float) -> int:
        return round((min(max(value, self.low), self.high) - self.low) / (self.high - self.low) * U)

    def length(self, distance: float) -> int:
        return max(1, round(min(1.0, distance / (self.high - self.low)) * U))

    def at(self, share: float) -> float:
        return self.high if share >= 1 else self.low + share * (self.high - self.low)


UNIT = Range(0.0, 1.0)
