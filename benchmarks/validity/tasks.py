"""Real tables with fitted models' predictions as columns, and what a plain holdout would say of them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression

import daskholdout as dh
from daskholdout._cli.flights_demo import load_flights

PLAIN_Z = 1.959964
# Rounds, leaves, and the share of train that each classifier is fitted on. A is the strongest.
CLASSIFIERS = {
    "A": (200, 63, 1),
    "B": (50, 31, 2 / 19),
    "C": (80, 31, 10 / 19),
    "D": (120, 31, 1),
    **{f"E{at}": size for at, size in enumerate([(30, 15, 0.2), (60, 63, 0.3), (100, 15, 0.5)])},
    **{f"F{at}": size for at, size in enumerate([(150, 31, 0.7), (40, 127, 1), (200, 7, 1)])},
}


class Task(NamedTuple):
    """Each row has an id, a label `y` and a number `amount`. The rows after `train` are the pool."""

    table: pd.DataFrame
    features: list[str]
    train: int
    size: int  # of validation, and of the holdout

    def splits(self, seed):
        pool = self.table[self.train :].sample(frac=1, random_state=seed)
        return {
            "train": self.table[: self.train],
            "validation": pool[: self.size],
            "holdout": pool[self.size : 2 * self.size],
        }


def flights():
    table = load_flights().dropna(subset="arr_delay")
    features = ["month", "day", "sched_dep_time", "distance", "dep_delay", "carrier", "origin"]
    table = table[[*features, "dest"]].assign(y=table.arr_delay > 15, amount=table.arr_delay)
    return _task(table, features, 190_000, 65_000)


def census(path):
    table = pd.read_parquet(path).drop(columns=["row_id", "uci_split", "fnlwgt"])
    table = table.assign(y=table.pop("income") == ">50K", amount=table.pop("hours_per_week") * 1.0)
    return _task(table, list(table.columns[:-2]), 28_000, 10_000)


def _task(table, features, train, size):
    table = table.sample(frac=1, random_state=0).reset_index(drop=True).reset_index(names="id")
    names = table.select_dtypes(exclude=["number", "bool"]).columns
    return Task(table.astype(dict.fromkeys(names, "category")), features, train, size)


def with_models(task):
    table, x = task.table.copy(), task.table[task.features]
    for name, (rounds, leaves, share) in CLASSIFIERS.items():
        rows = slice(int(task.train * share))
        model = HistGradientBoostingClassifier(
            max_iter=rounds, max_leaf_nodes=leaves, early_stopping=False, random_state=0
        )
        table[name] = model.fit(x[rows], table.y[rows]).predict_proba(x)[:, 1]
    rows, coded = slice(task.train), pd.get_dummies(x)
    linear = LinearRegression().fit(coded[rows], table.amount[rows]).predict(coded)
    # Trees cannot follow the rare delays of many hours, so the better model boosts the linear one's errors.
    boosted, trees = (
        start
        + HistGradientBoostingRegressor(random_state=0).fit(x[rows], (table.amount - start)[rows]).predict(x)
        for start in (linear, 0)
    )
    return task._replace(table=table.assign(boosted=boosted, linear=linear, trees=trees))


def study_on(splits, folder: Path, client, **options):
    folder.mkdir()
    paths = {name: folder / f"{name}.parquet" for name in splits}
    for name, path in paths.items():
        splits[name].to_parquet(path, index=False)
    dh.create(folder / "study", **paths, **options).close()
    return dh.open(folder / "study", client=client)


def query(metric, column, **scope):
    if metric == "mean":
        return dh.mean(column, **scope)
    label = "amount" if metric.startswith("mean_") else "y"
    return getattr(dh, metric)(label, dh.col(column) > 0.5 if metric == "accuracy" else column, **scope)


def contributions(metric, rows, column):
    """Each row's value, whose mean is the metric. For AUC, DeLong's, with the variance of its estimate."""
    y, said = rows.y.to_numpy(), rows[column].to_numpy()
    if metric == "roc_auc":
        values, ranks = np.empty(len(y)), rankdata(said)
        for members, sign in ((y, 1), (~y, -1)):
            beaten = (ranks[members] - rankdata(said[members])) / (~members).sum()
            values[members] = sign * (beaten - beaten.mean()) / members.mean()
        return values + (ranks[y].mean() - (y.sum() + 1) / 2) / (~y).sum()
    return {
        "accuracy": lambda: 1.0 * ((said > 0.5) == y),
        "log_loss": lambda: -np.log(np.where(y, said, 1 - said).clip(2.0**-52)),
        "brier_score": lambda: (said - y) ** 2,
        "mean_absolute_error": lambda: abs(said - rows.amount.to_numpy()),
        "mean_squared_error": lambda: (said - rows.amount.to_numpy()) ** 2,
        "mean": lambda: said,
    }[metric]()


class Plain(NamedTuple):
    value: float
    error: float

    @classmethod
    def of(cls, metric, rows, column, rival=None):
        values = contributions(metric, rows, column) - (contributions(metric, rows, rival) if rival else 0)
        return cls(values.mean(), values.std(ddof=1) / len(values) ** 0.5)

    @property
    def z(self):
        return abs(self.value) / self.error

    def times(self, answer):
        """An answer's width over that of the single-use 95% interval."""
        return (answer.high - answer.low) / (2 * PLAIN_Z * self.error)
