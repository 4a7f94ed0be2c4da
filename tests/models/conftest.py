from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from threadpoolctl import threadpool_limits

from daskholdout._models.predict import predict, predict_proba


@pytest.fixture(autouse=True)
def one_thread():
    # On small data, OpenMP's threads cost far more than they save.
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def sample(flights):
    """Flights to fit and others to score. The latter have an unseen carrier, and more nulls."""
    rows = flights.sample(4500, random_state=0).reset_index(drop=True)
    rng = np.random.default_rng(0)
    rows["dest"] = rows.dest.mask(rng.random(len(rows)) < 0.03)
    rows["weekend"] = rows.day % 7 < 2
    train, test = rows[:3000], rows[3000:].copy()
    train = train[train.carrier != "WN"]
    for name in ("carrier", "distance"):
        test[name] = test[name].mask(rng.random(len(test)) < 0.03)
    delay = train.arr_delay.fillna(60)
    targets = {
        "number": delay.clip(1, 200),
        "binary": (delay > 15).astype(int),
        "multiclass": np.digitize(delay, [-10, 15]),
    }
    return SimpleNamespace(train=train, test=test, targets=targets)


@pytest.fixture(scope="session")
def around():
    """Each edge, its float32, the points where rounding to float32 turns, and the floats beside all these."""

    def rows(edges, *others):
        single = edges.astype(np.float32)
        halfway = [(single.astype(float) + np.nextafter(single, np.float32(way))) / 2 for way in (-9, 9)]
        points = np.concatenate([edges, single, *halfway, [0.0, -0.0, *others]])
        return pd.DataFrame({"x": np.concatenate([points, *(np.nextafter(points, way) for way in (-9, 9))])})

    return rows


@pytest.fixture
def agrees(evaluate):
    """Asserts that the kernel gives the library's own predictions on every row of a DataFrame."""

    def check(model, rows, *, inputs=None, columns=None, tolerance=1e-10):
        inputs = rows if inputs is None else inputs
        expressions = [predict(model, columns=columns)]
        if hasattr(model, "predict_proba"):
            proba = predict_proba(model, columns=columns)
            assert list(proba.classes) == list(model.classes_)
            expressions += [proba[label] for label in proba.classes]
        first, *shares = evaluate(pa.Table.from_pandas(rows, preserve_index=False), *expressions)
        if hasattr(model, "classes_"):
            assert first == model.predict(inputs).tolist()
        else:
            expected = np.ravel(model.predict(inputs))
            np.testing.assert_allclose(np.array(first, float), expected, rtol=tolerance, atol=tolerance)
        if shares:
            expected = model.predict_proba(inputs)
            np.testing.assert_allclose(np.array(shares, float).T, expected, rtol=0, atol=tolerance)

    return check
