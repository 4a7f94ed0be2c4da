"""A batch beside DuckDB, Polars and others: python -m benchmarks.speed [WORK ...] [--chart FILE]"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from dask.system import CPU_COUNT

import daskholdout as dh
from benchmarks.options import at_least, folder, one_of, png
from benchmarks.speed import results, workloads
from benchmarks.speed.results import OURS, Times
from benchmarks.speed.table import FEATURES, Table
from benchmarks.speed.workloads import Work
from daskholdout._engine import cluster
from daskholdout._engine.graphs import Threads

WORKS: dict[str, tuple[str, Callable[..., Work]]] = {
    "counts": ("1000 counts of three conditions", workloads.counts),
    "unshared": ("1000 counts that share no condition", workloads.unshared_counts),
    "thresholds": ("200 thresholds on one column", workloads.thresholds),
    "slices": ("200 sliced squared losses", workloads.sliced_losses),
    "suite": ("10 models × 6 metrics × 100 slices", workloads.suite),
    "cold": ("1000 counts, cold from Parquet", partial(workloads.counts, cold=True)),
    "one": ("one query", partial(workloads.counts, size=1)),
    "tenth": ("the suite on a tenth of the rows", partial(workloads.suite, with_fairlearn=True)),
}
# Short times are the noisiest.
MORE_ROUNDS = {"thresholds": 3, "slices": 3, "one": 10, "tenth": 3}


def timed(form: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = form()
    return time.perf_counter() - start, result


def check(answers: pa.Table, means: Any) -> None:
    """A guess is train's mean, and its interval holds the holdout's."""
    train, holdout = means
    assert len(answers) == len(train) == len(holdout)
    assert not answers["repeat"].to_numpy().any()
    guess, low, high = (answers[name].to_numpy() for name in ("guess", "low", "high"))
    agrees = (abs(guess - train) < 1e-7) & (low <= holdout) & (holdout <= high)
    is_answered = answers["verdict"].to_numpy() != "too_small"
    assert is_answered.any()
    assert agrees[is_answered].all(), answers.filter(is_answered & ~agrees).to_pandas()


def measure(draw: Callable[[], Work], rounds: int, with_slow: bool) -> Times:
    """The first round warms every engine and is not counted. Every result is checked."""
    times, outrun = defaultdict(list), set()
    for number in range(rounds + 1):
        work = draw()
        ours, answers = timed(work.ours)
        times[OURS] += [ours] * bool(number)
        forms = {"submitted": work.submitted, "rewritten": work.rewritten}
        if with_slow and number == rounds:
            forms["slow"] = work.slow()
        for kind, peers in forms.items():
            taken = {}
            for peer in (peer for peer in peers if (kind, peer) not in outrun):
                taken[peer], means = timed(peers[peer])
                check(answers, means)
                times[kind, peer] += [taken[peer]] * bool(number)
            # Only the best is shown, so a peer that takes seconds and is far behind need not go on.
            outrun |= {(kind, peer) for peer in taken if taken[peer] > max(5, 2 * min(taken.values()))}
    return {key: median(seconds) for key, seconds in times.items() if seconds}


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


def outside_the_scan(table: Table, rng: np.random.Generator, rounds: int) -> str:
    """What the suite takes while no graph runs: planning, deciding, the ledger and the table of answers."""
    scans, run, per_check = [], Threads.run, []

    def timed_run(*arguments: Any) -> Any:
        seconds, result = timed(partial(run, *arguments))
        scans.append(seconds)
        return result

    with patch.object(Threads, "run", timed_run):
        for _ in range(rounds + 1):
            scans.clear()
            seconds, answers = timed(workloads.suite(table, rng).ours)
            per_check.append((seconds - sum(scans)) / len(answers))
    return f"Outside the scan, each check of the suite takes {median(per_check[1:]) * 1e6:.1f} µs."


def beside_workers(table: Table, rng: np.random.Generator, rounds: int) -> str:
    """The counts on the cluster that `--workers 2` starts, and with none."""
    with (
        cluster.local(2) as address,
        cluster.connect(address) as client,
        dh.open(table.study_path, client=client) as remote,
    ):
        times = [
            [
                timed(partial(workloads.answered, study, workloads.count_queries(rng)))[0]
                for study in (table.study, remote)
            ]
            for _ in range(2 + rounds)
        ]
    alone, on_workers = np.median(times[2:], axis=0)
    return (
        f"1000 counts take {alone * 1000:.0f} ms without a cluster, and {on_workers * 1000:.0f} ms on two "
        f"worker processes: {on_workers / alone:.2f} times as long."
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("works", nargs="*", type=one_of(WORKS), help=f"some of {', '.join(WORKS)}")
    parser.add_argument("--rows", type=at_least(200_000), default=10_000_000, help="of both splits together")
    parser.add_argument("--rounds", type=at_least(1), default=5)
    parser.add_argument("--quick", action="store_true", help="leave out the peers that take minutes")
    parser.add_argument("--workers", action="store_true", help="also time the counts on worker processes")
    parser.add_argument("--folder", type=folder, help="keep the tables here, for later runs")
    parser.add_argument("--chart", type=png, help="draw the results in this PNG file")
    options = parser.parse_args(arguments)
    rng, measured = np.random.default_rng(0), {}
    with ExitStack() as resources:
        home = options.folder or Path(resources.enter_context(TemporaryDirectory()))
        table_of = cache(lambda rows: Table(home, rows, resources))
        print(results.HEADER)
        for name in options.works or WORKS:
            title, draw = WORKS[name]
            table = table_of(options.rows // 10 if name == "tenth" else options.rows)
            rounds = options.rounds * MORE_ROUNDS.get(name, 1)
            measured[title] = measure(partial(draw, table, rng), rounds, not options.quick)
            print(results.line(title, measured[title]), flush=True)
        print("\nEvery peer's results agreed with ours.")
        if not options.works or "tenth" in options.works:
            print(outside_the_scan(table_of(options.rows // 10), rng, options.rounds * MORE_ROUNDS["tenth"]))
        if options.workers:
            print(beside_workers(table_of(options.rows), rng, 3 * options.rounds))
        if not options.works:
            print(scan_beside_memory(table_of(options.rows), options.rows, rng))
    if options.chart:
        results.draw(measured, options.chart)


if __name__ == "__main__":
    main()
