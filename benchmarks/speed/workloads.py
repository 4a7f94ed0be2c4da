"""Each workload draws new queries, and says how every engine computes them.

A peer's form returns its means on train and on the holdout. Its expressions are built before it is timed,
as our queries are.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
from sklearn import metrics

import daskholdout as dh
from benchmarks.speed.table import FEATURES, PREDICTIONS, SPLITS, STORES, Table

Form = Callable[[], Any]
Condition = tuple[str, float]


class Work(NamedTuple):
    ours: Callable[[], pa.Table]
    submitted: dict[str, Form]
    rewritten: dict[str, Form]
    slow: Callable[[], dict[str, Form]]  # loads their data; they are timed once


def answered(study: dh.Study, queries: Sequence[dh.Query]) -> pa.Table:
    return study.ask_many(queries).to_arrow()


def _polars(
    plans: Sequence[pl.LazyFrame], shape: Callable[[pl.DataFrame], Any] = np.ravel
) -> dict[str, Form]:
    def run(engine: Any) -> Any:
        return [shape(frame.to_numpy()) for frame in pl.collect_all(plans, engine=engine)]

    return {f"Polars {engine}": partial(run, engine) for engine in ("in-memory", "streaming")}


def _duckdb(
    db: duckdb.DuckDBPyConnection, sql: str, shape: Any = np.ravel, sources: Sequence[str] = SPLITS
) -> dict[str, Form]:
    def run() -> Any:
        return [shape(np.array(db.execute(sql.format(each)).fetchall(), float)) for each in sources]

    return {"DuckDB": run}


def _dask(table: Table, means: Callable[[Any], list[Any]]) -> dict[str, Form]:
    lazy = list(map(means, table.dask))
    return {"dask.dataframe": lambda: dask.compute(*lazy, scheduler=table.client)}


def _all_hold(column: Callable[[str], Any], conditions: Sequence[Condition]) -> Any:
    first, *rest = (column(name) < cut for name, cut in conditions)
    for holds in rest:
        first &= holds
    return first


def _shares(table: Table, batch: Sequence[Sequence[Condition]], cold: bool = False) -> Work:
    queries = [dh.mean(_all_hold(dh.col, each)) for each in batch]
    frames = [pl.scan_parquet(path) for path in table.paths.values()] if cold else table.polars
    sources = [f"'{path}'" for path in table.paths.values()] if cold else SPLITS
    exprs = [(_all_hold(pl.col, each).sum() / pl.len()).alias(str(at)) for at, each in enumerate(batch)]
    tests = [" AND ".join(f"{name} < {cut!r}::DOUBLE" for name, cut in each) for each in batch]
    sql = f"SELECT {', '.join(f'count_if({test}) / count(*)' for test in tests)} FROM {{}}"
    submitted = _polars([frame.select(exprs) for frame in frames]) | _duckdb(
        table.duckdb, sql, sources=sources
    )

    # By hand: each distinct condition becomes a column, once.
    names = {condition: f"c{at}" for at, condition in enumerate(sorted({c for each in batch for c in each}))}
    flags = [(pl.col(column) < cut).alias(name) for (column, cut), name in names.items()]
    counts = [
        (pl.all_horizontal([names[c] for c in each]).sum() / pl.len()).alias(str(at))
        for at, each in enumerate(batch)
    ]
    rewritten = _polars([frame.select(flags).select(counts) for frame in frames])

    def from_closed() -> pa.Table:
        with dh.open(table.study_path) as study:
            return answered(study, queries)

    if cold:
        return Work(from_closed, submitted, rewritten, dict)
    slow = partial(_dask, table, lambda frame: [_all_hold(frame.__getitem__, each).mean() for each in batch])
    return Work(partial(answered, table.study, queries), submitted, rewritten, slow)


def _rules(rng: np.random.Generator, size: int) -> list[tuple[Condition, ...]]:
    """Rules of three conditions, from a pool of 8 cuts on each of 8 columns."""
    cuts = rng.uniform(0.2, 0.9, (len(FEATURES), 8)).tolist()
    batch: set[tuple[Condition, ...]] = set()
    while len(batch) < size:
        columns = sorted(rng.choice(len(FEATURES), 3, replace=False))
        batch.add(tuple((FEATURES[at], cuts[at][rng.integers(8)]) for at in columns))
    return sorted(batch)


def count_queries(rng: np.random.Generator) -> list[dh.Query]:
    return [dh.mean(_all_hold(dh.col, rule)) for rule in _rules(rng, 1000)]


def counts(table: Table, rng: np.random.Generator, size: int = 1000, cold: bool = False) -> Work:
    return _shares(table, _rules(rng, size), cold)


def unshared_counts(table: Table, rng: np.random.Generator) -> Work:
    """Each condition has a cut of its own, so there is nothing to rewrite."""
    batch = [
        [(FEATURES[at], rng.uniform(0.2, 0.9)) for at in sorted(rng.choice(len(FEATURES), 3, replace=False))]
        for _ in range(1000)
    ]
    return _shares(table, batch)._replace(rewritten={}, slow=dict)


def thresholds(table: Table, rng: np.random.Generator) -> Work:
    cuts = np.sort(rng.uniform(0.02, 0.98, 200)).tolist()

    def below(counted: Any) -> Any:
        places, sizes = counted.T
        return np.cumsum(np.bincount(places.astype(int), sizes, len(cuts) + 1))[:-1] / sizes.sum()

    place = pl.lit(pl.Series(cuts)).search_sorted(pl.col("x0"), side="right").alias("place")
    rewritten = _polars([frame.select(place).group_by("place").len() for frame in table.polars], below)
    sql = f"SELECT histogram(x0, {cuts}::DOUBLE[]) FROM {{}}"

    def histogram() -> Any:
        found = [list(table.duckdb.execute(sql.format(name)).fetchall()[0][0].values()) for name in SPLITS]
        return [np.cumsum(sizes)[:-1] / sum(sizes) for sizes in found]

    return _shares(table, [[("x0", cut)] for cut in cuts])._replace(
        rewritten=rewritten | {"DuckDB": histogram}
    )


def sliced_losses(table: Table, rng: np.random.Generator) -> Work:
    scale, stores = rng.uniform(0.9, 1), range(STORES)
    loss = (dh.col("x0") - dh.col("p0") * scale) ** 2
    queries = [dh.mean(loss, where=dh.col("store") == store, range=(0, 1)) for store in stores]
    expr, text = (pl.col("x0") - pl.col("p0") * scale) ** 2, f"(x0 - p0 * {scale!r}::DOUBLE)"
    means = [expr.filter(pl.col("store") == store).mean().alias(str(store)) for store in stores]
    filtered = ", ".join(f"avg(e * e) FILTER (store = {store})" for store in stores)
    errors = f"(SELECT store, {text} AS e FROM {{}})"

    def on_dask(frame: Any) -> list[Any]:
        return [((frame.x0 - frame.p0 * scale) ** 2)[frame.store == store].mean() for store in stores]

    return Work(
        partial(answered, table.study, queries),
        _polars([frame.select(means) for frame in table.polars]),
        _polars(
            [frame.group_by("store").agg(expr.mean()).sort("store").drop("store") for frame in table.polars]
        )
        | _duckdb(table.duckdb, f"SELECT avg(e * e) FROM {errors} GROUP BY store ORDER BY store"),
        lambda: _duckdb(table.duckdb, f"SELECT {filtered} FROM {errors}") | _dask(table, on_dask),
    )


def _six_metrics(sums: Any) -> Any:
    """From a row for each region: its size, its positives, and four sums for each model."""
    size, positives, *rest = sums.T
    found = []
    for called, hits, log_loss, brier in np.reshape(rest, (-1, 4, len(size))):
        right, f1 = size - positives - called + 2 * hits, 2 * hits / (called + positives)
        found += [right / size, hits / called, hits / positives, f1, log_loss / size, brier / size]
    return np.ravel(found)


def suite(table: Table, rng: np.random.Generator, with_fairlearn: bool = False) -> Work:
    """Accuracy, precision, recall, F1, log loss and Brier score of 10 rescaled scores, in 100 regions."""
    scale, queries = rng.uniform(0.9, 1), []
    label, exprs, texts = pl.col("label"), [], []
    for name in PREDICTIONS:
        score = dh.col(name) * scale
        queries += [
            each("label", score > 0.4, by="region") for each in (dh.accuracy, dh.precision, dh.recall, dh.f1)
        ]
        queries += [each("label", score, by="region") for each in (dh.log_loss, dh.brier_score)]
        p, t = pl.col(name) * scale, f"({name} * {scale!r}::DOUBLE)"
        exprs += [
            p > 0.4,
            (p > 0.4) & label,
            -pl.when(label).then(p).otherwise(1 - p).log(),
            (p - label) ** 2,
        ]
        texts += [f"count_if({t} > 0.4)", f"count_if({t} > 0.4 AND label)"]
        texts += [f"-sum(ln(if(label, {t}, 1 - {t})))", f"sum(({t} - label::INT) * ({t} - label::INT))"]
    sums = [pl.len(), label.sum(), *(expr.sum().alias(str(at)) for at, expr in enumerate(exprs))]
    plans = [frame.group_by("region").agg(sums).sort("region").drop("region") for frame in table.polars]
    sql = f"SELECT count(*), count_if(label), {', '.join(texts)} FROM {{}} GROUP BY region ORDER BY region"

    def on_dask(frame: Any) -> Any:
        parts = {"size": 1, "label": frame.label}
        for name in PREDICTIONS:
            p, y = frame[name] * scale, frame.label
            terms = p > 0.4, (p > 0.4) & y, -np.log(p.where(y, 1 - p)), (p - y) ** 2
            parts |= {f"{name} {at}": term for at, term in enumerate(terms)}
        return frame[["region"]].assign(**parts).groupby("region", observed=True).sum()

    def grouped_on_dask(lazy: list[Any]) -> Any:
        frames = dask.compute(*lazy, scheduler=table.client)
        return [
            _six_metrics(frame.sort_index(key=lambda index: index.astype(str)).to_numpy(float))
            for frame in frames
        ]

    def fairlearn(frames: list[Any]) -> Any:
        return [
            np.ravel([_metric_frames(frame, frame[name] * scale) for name in PREDICTIONS]) for frame in frames
        ]

    return Work(
        partial(answered, table.study, queries),
        {},
        _polars(plans, _six_metrics) | _duckdb(table.duckdb, sql, _six_metrics),
        lambda: (
            {"Fairlearn": partial(fairlearn, table.pandas)}
            if with_fairlearn
            else {"dask.dataframe, grouped": partial(grouped_on_dask, list(map(on_dask, table.dask)))}
        ),
    )


def _metric_frames(frame: Any, score: Any) -> Any:
    from fairlearn.metrics import MetricFrame

    of_calls = metrics.accuracy_score, metrics.precision_score, metrics.recall_score, metrics.f1_score
    found = [
        MetricFrame(
            metrics={each.__name__: each for each in functions},
            y_true=frame.label,
            y_pred=predicted,
            sensitive_features=frame.region.astype(str),
        ).by_group.to_numpy(float)
        for functions, predicted in (
            (of_calls, score > 0.4),
            ((metrics.log_loss, metrics.brier_score_loss), score),
        )
    ]
    return np.hstack(found).T
