"""Stores the studies of format-1/, and in its expected.json what their users saw.

It must run on commit da1c8b8, the release that wrote format 1. From a checkout of that commit:

    PYTHONPATH=. python PATH/TO/tests/compatibility/store_format_1.py

Never store them again to make a test pass: users have such studies on their disks.
"""

import datetime as dt
import json
import shutil
import sqlite3
import subprocess
import sys
import warnings
from contextlib import closing, contextmanager
from dataclasses import asdict

import format_1
import numpy as np
import pandas as pd
from format_1 import FOLDER, KINDS, plain, said, x, y
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import daskholdout as dh
from daskholdout._data import manifest
from daskholdout._study import ledger

ROWS = 9000
JOB = """\
version = 1
study = "default"
output = "out"
label = "y"
champion = "live"
max_spend = 10
plots = ["calibration", "confusion"]

[models.live]
prediction = "vendor"
probability = "x / 100"

[models.tonight]
file = "tonight.json"

[[metrics]]
name = "accuracy"
sql = "accuracy(label, prediction)"
slices = ["size"]

[[metrics]]
name = "AUC"
sql = "roc_auc(label, probability)"

[[gates]]
name = "no regression"
sql = "accuracy(label, prediction)"
versus_champion = true
at_least = -0.1
"""


def table():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 100, ROWS)
    score = np.clip(x / 100 + rng.normal(0, 0.1, ROWS), 0.02, 0.98).round(2)
    kind = rng.choice(KINDS, ROWS, p=[0.5, 0.3, 0.2])
    called = np.where(rng.random(ROWS) < 0.7, kind, rng.choice(KINDS, ROWS))
    return pd.DataFrame(
        {
            "id": np.arange(ROWS),
            "customer": np.arange(ROWS) // 3,
            "x": x,
            "score": score,
            "y": rng.random(ROWS) < score,
            # Bern is too small to check.
            "city": rng.choice(["Oslo", "Rome", "Bern", None], ROWS, p=[0.45, 0.35, 0.002, 0.198]),
            "size": rng.choice(["small", "large"], ROWS, p=[0.8, 0.2]),
            "day": rng.choice([dt.date(2024, 1, 31), dt.date(2024, 2, 1), dt.date(2024, 2, 29)], ROWS),
            "weight": rng.integers(1, 5, ROWS),
            "amount": np.where(rng.random(ROWS) < 0.03, np.nan, (x / 2 + rng.gamma(2, 3, ROWS)).round()),
            "estimate": x / 2 + 6,
            "kind": kind,
            "called": called,
            "p_cat": np.where(called == "cat", 0.75, 0.125),
            "p_dog": np.where(called == "dog", 0.75, 0.125),
        }
    )


def record_relative_paths():
    """A manifest also says where its files were frozen, which would tie it to one machine."""
    original = manifest._file_to_json

    def relative(file, base):
        entry = original(file, base)
        return entry | {"path": entry["relative_path"]}

    manifest._file_to_json = relative


def command(*arguments):
    return [sys.executable, "-m", "daskholdout", *map(str, arguments)]


def token(action, *options):
    line = command("token", action, FOLDER / "default", *options, "--json")
    return json.loads(subprocess.run(line, check=True, capture_output=True).stdout).get("token")


@contextmanager
def served():
    line = command("serve", FOLDER / "default", "--port=0")
    with subprocess.Popen(line, stderr=subprocess.PIPE) as server:
        try:
            yield next(each["url"] for each in map(json.loads, server.stderr) if each["event"] == "listening")
        finally:
            server.terminate()


class Diary:
    """Asks a study, and notes what came back."""

    def __init__(self, name, **options):
        self.study = dh.create(FOLDER / name, splits=FOLDER / "splits", reuse_holdout=True, **options)
        self._asked, self.notes = [], {"requests": []}

    def ask(self, queries, through=None, **options):
        stop = None
        try:
            answers = (through or self.study).ask_many(queries, **options)
        except dh.errors.BatchStopped as error:
            answers, stop = error.answers, type(error).__name__
        assert bool(stop) == ("max_spend" in options), stop
        self._asked += zip(queries, answers, strict=False)
        if "request_id" in options:
            self.notes["requests"].append(
                {
                    "queries": [query.to_json() for query in queries],
                    "options": options,
                    "answers": list(map(plain, answers)),
                    "stop": stop,
                    "who": answers[0].who,
                }
            )
        return answers

    def close(self):
        with self.study as study:
            history = list(map(plain, study.history()))
            first = [(query, answer) for query, answer in self._asked if not answer.repeat]
            return self.notes | {
                "history": history,
                # Each with the place of its answer in the history.
                "queries": [[query.to_json(), history.index(plain(answer))] for query, answer in first],
                "status": asdict(study.status()),
                "verification": asdict(study.verify()),
            }


def one_sided_gates(diary):
    """Limits inside the ordinary interval, moved towards the value until the one-sided check spends."""
    metric = dh.accuracy(y, said)
    [known], checks = diary.ask([metric]), diary.study.status().checks
    gates = [*diary.ask([dh.gate(metric, at_most=round(known.high - 0.005, 3))])]
    for limit in np.arange(known.low + 0.005, known.value, 0.006):
        gates += diary.ask([dh.gate(metric, at_least=round(float(limit), 3))])
        if gates[-1].spent:
            break
    assert diary.study.status().checks == checks + len(gates)
    assert {("confirmed", "passed"), ("corrected", "passed")} <= {(a.verdict, a.decision) for a in gates}


def default_study(rows, train, holdout):
    diary = Diary("default", budget=20)
    study = diary.study
    diary.ask(format_1.decisions())
    one_sided_gates(diary)
    diary.ask(format_1.statistics() + format_1.metrics())
    diary.ask(format_1.options())
    study.raise_budget(200)
    diary.ask(format_1.ladders())
    diary.ask(format_1.many())

    channel = np.where(~rows.id.isin(holdout.id) & (rows.id % 4 == 0), "pilot", "web")
    channel[(channel == "web") & (rows.id % 2 == 1)] = "shop"
    study.attach(pd.DataFrame({"id": rows.id, "vendor": rows.x > 60, "channel": channel}), key="id")
    diary.ask(format_1.attached())

    model = LogisticRegression().fit(train[["x", "score"]], train.y)
    diary.ask([dh.accuracy(y, dh.predict(model)), dh.roc_auc(y, dh.predict_proba(model))])

    diary.ask([dh.mean(x > 10), dh.mean(y), dh.mean(x > 11).using(precise=True)], request_id="whole")
    stopped = [dh.mean(x > cut).using(precise=True) for cut in (12, 13, 14)]
    diary.ask(stopped, request_id="stopped", max_spend=2)

    finished, unfinished = (dh.mean(x > cut, by="day").using(precise=True) for cut in (15, 16))
    diary.ask([finished], max_spend=1)
    diary.ask([finished])
    diary.ask([unfinished], max_spend=2)
    diary.notes["cut_short"] = {"query": unfinished.to_json(), "groups": 3, "spent": 2}

    tokens = {"ada": token("create", "--name=ada", "--share=0.025"), "gone": token("create", "--name=gone")}
    tokens["keeper"] = token("create", "--name=keeper", "--role=custodian")
    token("revoke", "--name=gone")
    with served() as url, dh.connect(url, token=tokens["ada"]) as ada:
        diary.ask([dh.mean(x > cut).using(precise=True) for cut in (17, 18, 19)], ada, request_id="remote")
    diary.notes |= {"tokens": tokens, "share": {"allowed": 5, "spent": 3}}

    (FOLDER / "job.toml").write_text(JOB)
    for depth in (1, 2, 3):
        tree = DecisionTreeClassifier(max_depth=depth, random_state=0).fit(train[["x", "score"]], train.y)
        dh.export(tree, FOLDER / "tonight.json")
        result = dh.run(FOLDER / "job.toml")
    diary.notes["job"] = json.loads((result.output / "results.json").read_text())
    shutil.rmtree(result.output)

    history = list(map(plain, study.history()))
    diary.notes["leaderboards"] = {
        board: [history.index(plain(answer)) for answer in study.leaderboard(board)]
        for board in ("default", "amounts")
    }
    parts = [part for answer in study.history() for part in (answer, *(answer.groups or {}).values())]
    assert {part.verdict for part in parts} == {"confirmed", "corrected", "void", "too_small"}
    return diary.close()


def small_study(name, **options):
    diary = Diary(name, **options)
    diary.ask(format_1.built()[name])
    if name == "retired":
        diary.study.retire()
    return diary.close()


def private_study():
    domain = dh.Domain({"size": ["small", "large"], "x": dh.bins([25, 75])})
    diary = Diary("private", mechanism=dh.NetMechanism(domain, epsilon=3))
    diary.notes["releases"] = []
    for queries, options in [
        (domain.thresholds(), {"epsilon": 1, "alpha": 0.05}),
        (domain.marginals(1), {"epsilon": 0.5, "method": "mwem", "rounds": 3}),
    ]:
        release = diary.study.release(queries, **options)
        diary.notes["releases"].append(
            {
                "queries": {name: query.to_json() for name, query in queries.items()},
                "options": options,
                "answers": list(map(plain, release.answers.values())),
                "terms": {name: getattr(release, name) for name in ("epsilon", "error", "beta", "statement")},
                "rows": format_1.counted_rows(release),
            }
        )
    return diary.close()


def compact(path):
    """Folds the write-ahead log in. Small pages keep the many empty tables small."""
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        [mode] = db.execute("PRAGMA journal_mode").fetchone()
        db.executescript(
            f"PRAGMA journal_mode = DELETE; PRAGMA page_size = 1024; VACUUM; PRAGMA journal_mode = {mode}"
        )


def lines(value, depth):
    """JSON with one answer or query on each line."""
    if depth and isinstance(value, dict):
        items = [f"{json.dumps(key)}:{lines(each, depth - 1)}" for key, each in value.items()]
        return "{\n" + ",\n".join(items) + "\n}"
    if depth and isinstance(value, list) and value:
        return "[\n" + ",\n".join(lines(each, depth - 1) for each in value) + "\n]"
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def main():
    if ledger.VERSION != 1:
        sys.exit("This daskholdout does not write format 1. Run the script on commit da1c8b8.")
    warnings.simplefilter("ignore", dh.errors.HoldoutWarning)
    record_relative_paths()
    shutil.rmtree(FOLDER, ignore_errors=True)
    rows = table()
    splits = dh.split(rows, FOLDER / "splits", holdout=0.4, validation=0.2, key="customer", seed=1)
    sizes = dh.Domain({"size": ["small"]})
    grid = dh.Domain({"size": None, "y": [False, True], "x": dh.bins([25, 50, 75])})
    expected = {
        "default": default_study(rows, pd.read_parquet(splits.train), pd.read_parquet(splits.holdout)),
        "units": small_study("units", unit="customer"),
        "noise": small_study("noise", mechanism=dh.ReusableHoldout(guess_noise=0.01)),
        "lecture": small_study("lecture", mechanism=dh.LectureHoldout(200), budget=10),
        "median": small_study("median", mechanism=dh.MedianOracle(sizes, queries=20, tolerance=0.1)),
        "weights": small_study("weights", mechanism=dh.MultiplicativeWeights(grid, tolerance=0.04)),
        "retired": small_study("retired", delta=0.1),
        "private": private_study(),
    }
    (FOLDER / "expected.json").write_text(lines(expected, 3) + "\n")
    (FOLDER / "splits" / "holdout-used-by.txt").write_text("../default\n")
    for path in FOLDER.glob("*/*.sqlite"):
        compact(path)
    for path in FOLDER.rglob("*"):
        assert not path.name.endswith(("-wal", "-shm")), path
        assert path.is_dir() or str(FOLDER.resolve()).encode() not in path.read_bytes(), path


if __name__ == "__main__":
    main()
