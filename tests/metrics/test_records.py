"""A metric's one record gives its builder, its JSON, its SQL and its direction."""

import inspect

import numpy as np
import pytest

import daskholdout as dh
from daskholdout import _metrics
from daskholdout._query.registry import metric, metrics

LABELLED = [name for name, each in metrics().items() if "label" in inspect.signature(each.builder).parameters]


def test_each_record_is_public_and_known_to_editors():
    assert set(metrics()) <= set(dh.__all__)
    for name, record in metrics().items():
        fix = f"For editors, add `from {record.builder.__module__} import *` to _metrics/__init__.py."
        assert getattr(dh, name) is getattr(_metrics, name, None) is record.builder, fix
        assert record.builder.__doc__


@pytest.mark.parametrize("name", LABELLED)
def test_python_sql_and_json_give_one_query(name):
    parameters = list(inspect.signature(getattr(dh, name)).parameters.values())[2:]
    needed = {each.name: 0.1 for each in parameters if each.default is each.empty}
    query = getattr(dh, name)("y", "p", **needed, where=dh.col("x") > 1, by="g")
    options = "".join(f", {option} = {value}" for option, value in needed.items())
    assert query == dh.sql(f"SELECT {name}(y, p{options}) FROM holdout WHERE x > 1 GROUP BY g")
    assert query == dh.Query.from_json(query.to_json())


def test_no_record_leaves_its_direction_unsaid():
    with pytest.raises(TypeError, match="better"):
        metric(print)
    assert all(metrics()[name].better or metrics()[name].is_table for name in LABELLED)


def test_a_perfect_model_beats_a_poor_one_by_every_metric(make_study):
    y = dh.col("y")
    noise = np.random.default_rng(0).random(4000)
    study = make_study({"y": [0, 1] * 2000, "prediction": noise.round(), "probability": noise})
    for name in LABELLED:
        if not (record := metrics()[name]).is_table:
            _, output, *parameters = inspect.signature(record.builder).parameters.values()
            needed = {each.name: 0.5 for each in parameters if each.default is each.empty}
            answer = study.ask(dh.compare(*(record.builder(y, said, **needed) for said in (y, output.name))))
            assert "better" in {each.decision for each in (answer.groups or {0: answer}).values()}, name
