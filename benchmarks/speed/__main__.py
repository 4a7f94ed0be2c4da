"""A batch beside DuckDB, Polars and others: python -m benchmarks.speed [WORK ...] [--chart FILE]"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from dask.system import CPU_COUNT

import daskholdout as dh
from benchmarks.options import at_least, one_of, png
from benchmarks.speed import results, workloads
from benchmarks.speed.results import OURS, Times
from benchmarks.speed.table import FEATURES, Table
from benchmarks.speed.workloads import Work

WORKS: dict[str, tuple[str, Callable[..., Work]]] = {
    "counts": ("1000 counts of three conditions", workloads.counts),
    "unshared": ("1000 counts that share no condition", workloads.unshared_counts),
    "thresholds": ("200 thresholds on one column", workloads.thresholds),
    "slices": ("200 sliced squared losses", workloads.sliced_losses),
    "suite": ("10 models × 6 metrics × 100 slices", workloads.suite),
    "cold": ("1000 counts, cold from Parquet", partial(workloads.counts, cold=True)),
    "one": ("one query", partial(workloads.counts, size=1)),
    "fairlearn": ("the suite on a tenth of the rows", partial(workloads.suite, with_fairlearn=True)),
}
# Short times are the noisiest.
MORE_ROUNDS = {"thresholds": 3, "slices": 3, "one": 10}


def timed(form: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = form()
    return time.perf_counter() - start, result


def check(answers: Sequence[dh.Answer], means: Any) -> None:
    """A guess is train's mean, and its interval holds the holdout's."""
    parts = [part for answer in answers for part in (answer.groups or {None: answer}).values()]
    assert not any(answer.repeat for answer in answers)
    for part, train, holdout in zip(parts, *means, strict=True):
        assert part.verdict == "too_small" or abs(part.guess - train) < 1e-7, (part, train)
        assert part.verdict == "too_small" or part.low <= holdout <= part.high, (part, holdout)


def measure(draw: Callable[[], Work], rounds: int, with_slow: bool) -> Times:
    """The first round warms every engine and is not counted. Every result is checked."""
    found = defaultdict(list)
    for number in range(rounds + 1):
        work = draw()
        ours, answers = timed(work.ours)
        forms = {"submitted": work.submitted, "rewritten": work.rewritten}
        if with_slow and number == rounds:
            forms["slow"] = work.slow()
        for kind, peers in forms.items():
            for peer, form in peers.items():
                seconds, means = timed(form)
                check(answers, means)
                found[kind, peer] += [seconds] * bool(number)
        found[OURS] += [ours] * bool(number)
    return {key: median(seconds) for key, seconds in found.items()}


def scan_beside_memory(table: Table, rows: int, rng: np.random.Generator) -> str:
    size = rows * 8 * len(FEATURES)
    parts = np.array_split(np.ones(size // 8, np.int64), CPU_COUNT)
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        memory = min(timed(lambda: list(pool.map(np.max, parts)))[0] for _ in range(9))

    def rate(query: Callable[[dh.Expr], dh.Query]) -> float:
        batches = [[query(dh.col(name)) for name in FEATURES] for _ in range(9)]
        return size / min(timed(partial(table.study.ask_many, batch))[0] for batch in batches) / 1e9

    means = rate(lambda x: dh.mean(x * rng.random(), range=(0, 1)))
    shares = rate(lambda x: dh.mean(x < rng.random()))
    return (
        f"One query a column covers {means:.1f} GB/s of floats with means, and {shares:.1f} with thresholds. "
        f"NumPy's max reads {size / memory / 1e9:.1f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("works", nargs="*", type=one_of(WORKS), help=f"some of {', '.join(WORKS)}")
    parser.add_argument("--rows", type=at_least(200_000), default=10_000_000, help="of both splits together")
    parser.add_argument("--rounds", type=at_least(1), default=5)
    parser.add_argument("--quick", action="store_true", help="leave out the peers that take minutes")
    parser.add_argument("--chart", type=png, help="draw the results in this PNG file")
    options, rng, measured = parser.parse_args(), np.random.default_rng(0), {}
    with TemporaryDirectory() as folder, ExitStack() as resources:
        table = Table(Path(folder, "whole"), options.rows, resources)
        print(results.HEADER)
        for name in options.works or WORKS:
            title, draw = WORKS[name]
            rows = Table(Path(folder, name), options.rows // 10, resources) if name == "fairlearn" else table
            rounds = options.rounds * MORE_ROUNDS.get(name, 1)
            measured[title] = measure(partial(draw, rows, rng), rounds, not options.quick)
            print(results.line(title, measured[title]), flush=True)
        print("\nEvery peer's results agreed with ours.\n" + scan_beside_memory(table, options.rows, rng))
    if options.chart:
        results.draw(measured, options.chart)


main()
