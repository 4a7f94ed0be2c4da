"""A batch's answers as a table, and under keys."""

import datetime as dt

import numpy as np
import pytest

import daskholdout as dh
from daskholdout import errors

x = dh.col("x")


@pytest.fixture
def study(make_study):
    rng = np.random.default_rng(0)
    return make_study(*({"x": rng.random(3000), "g": rng.choice(["a", "b"], 3000)} for _ in range(2)))


@pytest.mark.parametrize(
    "queries",
    [
        [],
        [dh.mean(x)],
        [dh.mean(x < 0.2), dh.mean(x), dh.mean(x < 0.4)],
        [dh.mean(x < 0.2, by="g"), dh.mean(x, by="g")],
        [dh.mean(x, by="g"), dh.gate(dh.mean(x < 0.4, by="g"), at_least=0.2), dh.mean(x).using(guess=0.1)],
    ],
    ids=["none", "one", "alike at the ends", "groups", "mixed"],
)
def test_each_row_has_the_fields_of_its_answer_or_group(study, queries):
    answers = study.ask_many(queries)
    rows = answers.to_arrow().to_pylist()
    parts = [(answer, *pair) for answer in answers for pair in (answer.groups or {None: answer}).items()]
    for row, (answer, group, part) in zip(rows, parts, strict=True):
        own = {name: getattr(part, name) for name in ("value", "low", "high", "verdict", "decision", "note")}
        own |= {"group": group, "spent": part.spent, "range_low": part.range[0], "range_high": part.range[1]}
        own |= {"query": answer.query, "limit": answer.limit, "time": dt.datetime.fromisoformat(answer.time)}
        assert own.items() <= row.items()
    assert answers.to_arrow().schema == study.ask(dh.mean(x * x)).to_arrow().schema


def test_slicing_answers_under_keys_names_the_fix(study):
    with pytest.raises(errors.UsageError, match=r"list\(answers.values\(\)\)"):
        study.ask_many({"mean": dh.mean(x)})[:1]
