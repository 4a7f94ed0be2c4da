"""A private release of counting queries: planned without the data, then run once on its histogram."""

import random
from typing import NamedTuple

from daskholdout import _arguments as arguments
from daskholdout._arrays import Ints
from daskholdout._mechanisms import sampling
from daskholdout._mechanisms.mwem import Mwem
from daskholdout._mechanisms.net import LEAST_ALPHA, Net, Run, in_process
from daskholdout._mechanisms.workload import Workload
from daskholdout.errors import DataError, UsageError

METHODS = ("net", "mwem")


class Guarantee(NamedTuple):
    """Except with probability `beta`, every answer is within `error` of the protected table's."""

    error: float
    beta: float


class Synthetic(NamedTuple):
    counts: Ints  # the synthetic table's rows in each cell
    answers: list[float]  # each query's mean on that table
    guarantee: Guarantee | None


def checked_epsilon(epsilon: float) -> float:
    if not 1e-6 <= (epsilon := arguments.positive("epsilon", epsilon)) <= 1e6:
        raise UsageError(f"epsilon must lie between 1e-06 and 1e+06, such as 1, not {epsilon:g}.")
    return epsilon


class ReleasePlan:
    """How a release will be made. If it cannot be, this raises before any data is read."""

    def __init__(
        self,
        workload: Workload,
        *,
        n: int,
        epsilon: float,
        alpha: float | None = None,
        beta: float = 0.05,
        method: str = "net",
        rounds: int | None = None,
    ) -> None:
        arguments.choice("method", method, METHODS)
        self.workload, self.n = workload, arguments.whole("n", n)
        self.epsilon, beta = checked_epsilon(epsilon), arguments.probability("beta", beta)
        if alpha is not None and (alpha := arguments.probability("alpha", alpha)) < LEAST_ALPHA:
            raise UsageError(f"alpha must be at least {LEAST_ALPHA:g}, not {alpha:g}.")
        if not workload.queries:
            raise UsageError("A release needs at least one query, such as those of domain.marginals(1).")
        self.guarantee: Guarantee | None = None
        self.members: int | None = None
        self._mechanism: Net | Mwem
        if (rounds if method == "net" else alpha) is not None:
            raise UsageError("alpha goes with method='net', and rounds with method='mwem'. Drop the other.")
        if method == "mwem":
            self._mechanism = Mwem(workload, n, self.epsilon, rounds)
            self.statement = (
                "No accuracy guarantee holds: MWEM is private, but its error is not bounded here."
            )
            return
        self._mechanism = net = Net(workload, n, alpha, beta, self.epsilon)
        self.members, alpha = net.members.size, net.alpha
        rows_needed = net.rows_needed(alpha, beta, self.epsilon)
        if n >= rows_needed:
            self.guarantee = Guarantee(2 * alpha, beta)
            self.statement = f"Except with probability {beta:g}, every answer is within {2 * alpha:g}."
        else:
            self.statement = (
                f"No accuracy guarantee holds: an error of {2 * alpha:g} needs {rows_needed:,} rows, "
                f"and there are {n:,}. Raise alpha or epsilon."
            )

    def run(
        self, histogram: Ints, run: Run = in_process, source: random.Random = sampling.SECURE
    ) -> Synthetic:
        """Draw the synthetic table. It is epsilon-private for tables of n rows that differ in one.

        Only tests may pass another source of randomness.
        """
        if histogram.shape != (self.workload.cells,) or histogram.sum() != self.n:
            raise DataError(
                "The histogram is not of the domain and the number of rows that were planned for."
            )
        if isinstance(self._mechanism, Net):
            counts = self._mechanism.draw(histogram, self.epsilon, run, source)
        else:
            counts = self._mechanism.draw(histogram, source)
        return Synthetic(counts, (self.workload.totals(counts) / counts.sum()).tolist(), self.guarantee)
