"""The benchmark's plain holdout against other sources, and its findings on small models."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.validity import sharpness, tasks
from benchmarks.validity.tasks import CLASSIFIERS, Plain


def scored(rng, rows):
    """Ten models of one signal, each with more noise of its own than the last."""
    signal = rng.normal(-1.5, 2, rows)
    table = {"id": np.arange(rows), "y": rng.random(rows) < 1 / (1 + np.exp(-signal))}
    for at, name in enumerate(CLASSIFIERS, 1):
        table[name] = 1 / (1 + np.exp(-signal - rng.normal(0, 0.1 * at, rows)))
    return pd.DataFrame(table | {"dest": (100 * rng.random(rows) ** 3).astype(int)})


def test_the_plain_error_of_a_difference_of_aucs_is_its_spread_over_samples():
    rng = np.random.default_rng(0)
    samples = [scored(rng, 500) for _ in range(1000)]
    found = [Plain.of("roc_auc", rows, "A", "D") for rows in samples]
    rows = samples[0]
    assert found[0].value == pytest.approx(roc_auc_score(rows.y, rows.A) - roc_auc_score(rows.y, rows.D))
    assert np.mean([each.error for each in found]) == pytest.approx(
        np.std([each.value for each in found]), rel=0.1
    )


@pytest.fixture(scope="module")
def task():
    return tasks.Task(scored(np.random.default_rng(1), 140_000), [], 10_000, 65_000)


def test_thousands_of_slices_hardly_widen_the_next_gate(task, tmp_path, client):
    table = sharpness.slices(sharpness.Bench(tmp_path, client), task, 3)
    assert (table["% wider, median"] < 10).all() and not table.spent.any()


def test_a_gate_with_a_plain_z_of_9_is_decided_after_thirty_nights(task, tmp_path, client):
    rng, table = np.random.default_rng(2), task.table
    nights = {f"n{at}": (table.A * rng.lognormal(0, 0.05, len(table))).clip(0, 0.999) for at in range(32)}
    splits = task._replace(table=table.assign(**nights, carrier=table.dest % 16, origin=table.id % 3)).splits(
        0
    )
    *_, last = sharpness.nightly(sharpness.Bench(tmp_path, client), splits, list(nights), (30,), (9,))
    assert (last["nights"], last["spent"], last["least plain z that a gate passes at"]) == (30, 0, 9)
