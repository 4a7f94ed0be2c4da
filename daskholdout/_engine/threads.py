"""Runs calls on threads, so that the thread which waits for them can stop them within a block of rows."""

from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import NamedTuple, TypeVar

import numpy as np

from daskholdout._engine.kernel import interpreter

Item = TypeVar("Item")
Result = TypeVar("Result")

POLL_SECONDS = 0.05


class Threads(NamedTuple):
    size: int
    check: Callable[[], None]  # raises if the work should stop

    def run(
        self, work: Callable[[Item], Result], items: Iterable[Item], take: Callable[[Item, Result], None]
    ) -> None:
        """Call `work` on each item. `take` gets each result as it comes, on the calling thread."""
        flag = np.zeros(1, np.int64)
        # A pool that lasted would be dead in a forked child, and starting one costs little.
        with ThreadPoolExecutor(self.size, "daskholdout-scan", interpreter.stop_flag.set, (flag,)) as pool:
            try:
                pending = {pool.submit(work, item): item for item in items}
                while pending:
                    self.check()
                    for done in wait(pending, POLL_SECONDS, FIRST_COMPLETED).done:
                        take(pending.pop(done), done.result())
            except BaseException:
                flag[0] = 1
                pool.shutdown(cancel_futures=True)
                raise
