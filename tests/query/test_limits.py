"""Work and memory stay bounded, however large the query or the dictionary."""

import copy
import itertools
import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import daskholdout as dh
from daskholdout._core.scale import UNIT, U
from daskholdout._engine import text_tables
from daskholdout._engine.columns import to_column
from daskholdout._engine.program import BoundProgram
from daskholdout._engine.summation import Summation
from daskholdout._metrics import classification
from daskholdout._query import decoding, expr, nodes
from daskholdout._query.dtypes import TEXT
from daskholdout._query.measures import Mean
from daskholdout._query.typecheck import Types
from daskholdout.errors import QueryError

s, x = dh.col("s"), dh.col("x")


def calls_of(monkeypatch, module, name):
    seen, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: seen.append(args) or function(*args))
    return seen


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda n: s.str.starts_with(str(n)), lambda words, n: words.str.startswith(str(n))),
        (lambda n: s.str.slice(0, n).str.len_chars() > 4, lambda words, n: words.str[:n].str.len() > 4),
        (lambda n: s.str.slice(0, n) == s, lambda words, n: words.str[:n] == words),
    ],
    ids=["tests", "numbers", "ranks"],
)
def test_tables_for_distinct_strings_stay_within_their_memory(monkeypatch, ours, theirs):
    monkeypatch.setattr(text_tables, "_MOST_BYTES", 1 << 20)
    words, count = pd.Series(np.arange(30_000).astype(str)), 30
    reduction = Summation([Mean(ours(n)._node, None, UNIT) for n in range(count)], Types({"s": TEXT}), False)
    columns = {
        source: to_column(source, [pa.array(words).dictionary_encode()])
        for source in reduction.program.columns
    }
    reduction.run(BoundProgram(reduction.program, columns, 1))  # loads the kernel
    pool, default = pa.proxy_memory_pool(pa.default_memory_pool()), pa.default_memory_pool()
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        sums = reduction.finish(reduction.run(BoundProgram(reduction.program, columns, len(words))))
        peak = tracemalloc.get_traced_memory()[1] + pool.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(default)
    assert [each.total // U for each in sums.values()] == [theirs(words, n).sum() for n in range(count)]
    # Whole tables of 8 bytes a string would take 7 MB.
    assert peak < 3 << 20


@pytest.mark.parametrize("unit", [None, "id"])
def test_answers_are_the_same_when_text_is_taken_in_stretches(make_study, monkeypatch, unit):
    rng, rows = np.random.default_rng(0), 5000
    columns = {
        "s": pa.array(rng.integers(0, 4000, rows).astype(str), mask=rng.random(rows) < 0.1),
        "t": pa.array(rng.integers(0, 10**14, rows), pa.timestamp("us")),
        "x": rng.random(rows),
    }
    train, holdout = (pa.table({**columns, "id": np.arange(rows) % 700 + start}) for start in (0, 700))
    is_odd = s.str.contains("[13579]$")
    queries = [
        dh.mean(is_odd, by=s.str.slice(0, 1)),
        dh.mean(s.cast(float), where=s > "2"),
        dh.mean("x", where=is_odd | (s == "12"), by=dh.col("t").dt.strftime("%a")),
        dh.quantile(s.cast(float), 0.3),
        dh.roc_auc(is_odd, x + s.str.len_chars()),
    ]

    # One study, since each has coins of its own for its units.
    study = make_study(train, holdout, unit=unit)

    def answers():
        with dh.open(study.folder) as reopened:
            found = reopened.preview(queries).answers
        return [{k: (a.value, a.low) for k, a in (each.groups or {0: each}).items()} for each in found]

    study.close()
    whole, parts = answers(), calls_of(monkeypatch, text_tables, "_part")
    monkeypatch.setattr(text_tables, "_MOST_BYTES", 20_000)
    assert answers() == whole
    assert len(parts) > 100


def test_a_million_values_are_refused_before_any_is_read(monkeypatch):
    as_json = json.dumps({"query": "mean", "value": {"is_in": [{"col": "x"}, *range(10**6)]}})
    read = calls_of(monkeypatch, expr, "literal"), calls_of(monkeypatch, decoding, "literal")
    for build in (
        lambda: x.is_in(np.arange(10**6)),
        lambda: x.is_in(itertools.count()),
        lambda: x.replace_strict(dict.fromkeys(range(10**6), 1)),
        lambda: dh.Query.from_json(as_json),
    ):
        with pytest.raises(QueryError, match="more than 600,000 values"):
            build()
    with pytest.raises(QueryError, match="at most 100,000 characters"):
        dh.sql(f"avg(x IN ({'1, ' * 10**6} 2))")
    assert read == ([], [])


def test_long_values_are_refused_as_soon_as_they_pass_the_limit(monkeypatch):
    read = calls_of(monkeypatch, expr, "literal")
    with pytest.raises(QueryError, match="4,000,000 characters"):
        s.is_in(f"{number:01000}" for number in range(20_000))
    assert len(read) < 4000


def test_a_chain_visits_each_operand_a_few_times(monkeypatch, evaluate):
    calls = calls_of(monkeypatch, expr, "call"), calls_of(monkeypatch, nodes, "call")
    choice, total = dh.when(x < 0).then(-1), x
    for number in range(2000):
        choice, total = choice.when(x == number).then(2 * number), total + number
    assert evaluate({"x": [-5, 1999, 2000]}, choice, choice.otherwise(7), total - 1_999_000) == [
        [-1, 3998, None],
        [-1, 3998, 7],
        [-5, 1999, 2000],
    ]
    assert sum(map(len, itertools.chain(*calls))) < 10 * 2000
    whole = nodes.call("add", *total._node.args)
    assert all(getattr(total._node, field) == getattr(whole, field) for field in nodes.Node.__slots__)
    for again in (pickle.loads(pickle.dumps(choice)), copy.deepcopy(choice)):
        assert again.when(x > 0).then(1)._node == choice.when(x > 0).then(1)._node


def test_two_chains_can_share_their_start(evaluate):
    start = dh.when(x == 0).then("zero")
    one, two = start.when(x == 1).then("one"), start.when(x == 2).then("two")
    expected = [["zero", "one", None], ["zero", None, "two"], ["zero", None, None]]
    assert evaluate({"x": [0, 1, 2]}, one, two, start) == expected


def test_each_class_of_an_average_counts_toward_the_limit_on_parts(make_study, monkeypatch):
    rows = np.arange(200 * 150)
    table = pa.table({"y": rows % 200, "g": rows // 200, "few": rows // 200 + rows % 2})
    study, built = make_study(table), calls_of(monkeypatch, classification, "_for_class")
    macro = dh.f1("y", "y", average="macro", by="g")
    for query in (macro, dh.gap(macro), dh.balanced_accuracy("y", "y", by="g")):
        with pytest.raises(QueryError, match="more than 20,000 parts, one for each class"):
            study.ask(query)
    assert (built, study.status().checks) == ([], 0)
    # 151 classes in all, but each group has only two.
    assert len(study.preview([dh.recall("few", "few", average="macro", by="g")]).answers[0].groups) == 150
