"""A month in the life of a job on the flights."""

import shutil

import pandas as pd
from cli.invoking import cli
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import daskholdout as dh

JOB = """
label = "arr_delay > 15"
champion = "live"
max_spend = 5
models = {live.file = "live.json", tonight.file = "tonight.json"}
metrics = [{name = "accuracy", sql = "accuracy(label, prediction)"}]

[[gates]]
name = "no regression"
sql = "accuracy(label, prediction)"
versus_champion = true
at_least = -0.02
"""
FEATURES = ["dep_delay", "distance", "hour", "month"]
REGRESSION, KILLED = 12, 21


def test_thirty_nights(project, flights):
    flown = flights.dropna(subset=["arr_delay"])[[*FEATURES, "arr_delay"]]
    splits = dh.split(flown, project.folder / "splits", seed=1)
    dh.create(project.study, splits=splits).close()
    train, holdout = pd.read_parquet(splits.train), pd.read_parquet(splits.holdout)
    live, tonight = project.folder / "live.json", project.folder / "tonight.json"

    def fit(night):
        rows = train.sample(5000, random_state=night)
        tree = DecisionTreeClassifier(max_depth=3, random_state=0)
        model = tree if night % 2 else make_pipeline(StandardScaler(), LogisticRegression())
        # The regression: a job upstream gives the delays in hours.
        inputs = rows[FEATURES].assign(dep_delay=rows.dep_delay / (60 if night == REGRESSION else 1))
        return model.fit(inputs, rows.arr_delay > 15)

    dh.export(fit(0), live)
    project.write(JOB)
    codes = {}
    for night in range(1, 31):
        dh.export(model := fit(night), tonight)
        if night == KILLED:
            before, checks = project.outputs(), project.status().checks
            project.run_killed(after="os:fsync")
            assert {name: data for name, data in project.outputs().items() if name in before} == before
            assert (answered := project.status().checks) > checks
        codes[night] = project.run().exit_code
        if night == KILLED:
            assert (project.status().checks, project.outputs().keys()) == (answered, before.keys())
        results = project.results()
        accuracy = results["answers"][1]
        assert (results["run"], accuracy["model"]) == (night, "tonight")
        assert accuracy["low"] < model.score(holdout[FEATURES], holdout.arr_delay > 15) < accuracy["high"]
        if night == REGRESSION:
            assert results["answers"][0]["decision"] == "failed"
        if codes[night] == 0:
            shutil.copy(tonight, live)

    assert codes == {night: 4 if night == REGRESSION else 0 for night in range(1, 31)}
    assert "The ledger matches the data" in cli("verify", project.study).stdout
