"""The way from files to sums: real clusters, odd files, and what must not leak."""

import json
import logging
import math
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster
from engine.listing import Rows

import daskholdout as dh
from daskholdout import errors
from daskholdout._core.scale import UNIT, Range, U
from daskholdout._core.sums import Sums
from daskholdout._data.manifest import freeze
from daskholdout._data.units import Key
from daskholdout._engine import dispatch, graphs, shards
from daskholdout._engine.engine import Engine
from daskholdout._engine.summation import Summation
from daskholdout._mechanisms import settings
from daskholdout._metrics import build
from daskholdout._query import nodes
from daskholdout._query.dtypes import FLOAT
from daskholdout._query.measures import Mean
from daskholdout._query.requests import Extent
from daskholdout._query.typecheck import Types

PARQUET = Path(__file__).parents[3] / "shared" / "parquet"
x, g = dh.col("x"), dh.col("g")


def rows(seed, count=60_000):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "x": np.where(rng.random(count) < 0.1, np.nan, rng.normal(size=count)),
            "y": rng.random(count) < 0.3,
            "g": rng.choice(["a", "b", "c"], count),
            "id": rng.integers(0, count // 3, count) + seed * count,
        }
    )


QUERIES = [
    query.using(precise=precise)
    for query in (
        dh.mean((x / 3).exp(), where=g != "a"),
        dh.mean(x > 0, by="g"),
        dh.quantile(x, 0.3),
        dh.roc_auc("y", x, where=x.is_not_null()),
        dh.r2(x, x * 0.9 + dh.col("y"), where=x.is_not_null()),
    )
    for precise in (False, True)
]


def ask_on(folder, files, client, unit=None):
    folder.mkdir()
    for seed, name in enumerate(["train", "holdout"]):
        (folder / name).mkdir()
        # A unit's total is a sum of floats, in the order of its rows.
        shuffled = rows(seed) if unit else rows(seed).sample(frac=1, random_state=files)
        for at in range(files):
            shuffled[at * 60_000 // files : (at + 1) * 60_000 // files].to_parquet(
                folder / name / f"{at}.parquet", index=False, row_group_size=60_000 // files**2
            )
    dh.create(folder / "study", splits=folder, unit=unit).close()
    with dh.open(folder / "study", client=client) as study:
        return study.ask_many(QUERIES)


@pytest.fixture(scope="module")
def small_workers():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    with (
        LocalCluster(n_workers=2, threads_per_worker=2, **options) as processes,
        Client(processes, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")
@pytest.mark.parametrize("unit", [None, "id"])
def test_answers_are_the_same_bit_for_bit_however_the_work_is_cut(
    tmp_path, client, small_workers, monkeypatch, unit
):
    # The units' coins are the study's secret.
    monkeypatch.setattr(settings, "secrets", SimpleNamespace(token_hex=lambda size: "ab" * size))
    whole = ask_on(tmp_path / "whole", 1, None, unit)
    monkeypatch.setattr(shards, "_FEWEST_ROWS", 1)
    assert ask_on(tmp_path / "processes", 3, small_workers, unit) == whole
    # As on a very large table: several tasks to a thread, and a tree of merges.
    monkeypatch.setattr(dispatch, "_ROWS_OF_A_LONG_SCAN", 1)
    monkeypatch.setattr(dispatch, "_FAN_IN", 2)
    assert ask_on(tmp_path / "long", 4, small_workers, unit) == whole
    monkeypatch.setattr(shards, "_MOST_ROWS", 9000 if unit else 3000)
    monkeypatch.setattr(shards, "_STREAMED_BYTES", 20_000)
    monkeypatch.setattr(graphs, "_CACHE_SHARE", 0)
    assert ask_on(tmp_path / "streamed", 5, client, unit) == whole


@pytest.fixture
def reads(monkeypatch):
    names, read = [], shards.read

    def noted(pieces, columns, *rest, **options):
        names.extend(columns)
        return read(pieces, columns, *rest, **options)

    monkeypatch.setattr(shards, "read", noted)
    return names


def test_only_needed_columns_are_read_and_only_once(make_study, reads):
    study = make_study(rows(1), rows(2))
    study.ask(dh.mean(x > 0))
    study.ask(dh.mean(x > 1, where=g == "a"))
    study.ask(dh.mean(g == "b", where=x < 0))
    assert sorted(reads) == ["g", "g", "x", "x"]


def test_the_cache_keeps_to_its_share_of_memory(make_study, reads, monkeypatch):
    capacity = 5 * 10 * 21_000
    monkeypatch.setattr(graphs.Resources, "of", lambda *_: graphs.Resources(2, capacity))
    study = make_study(
        *({f"c{at}": np.random.default_rng(seed).random(20_000) for at in range(6)} for seed in (1, 2))
    )
    study = dh.open(study.folder)
    for at in range(6):
        assert study.ask(dh.mean(dh.col(f"c{at}") > 0.5)).verdict == "confirmed"
    assert (
        capacity / 2
        < study._backend._scanner._engine._dispatcher._seats[0].assignment.cache.nbytes
        <= capacity
    )
    reads.clear()
    study.ask_many([dh.mean(dh.col("c5") > 0.1), dh.mean(dh.col("c4") > 0.1)])
    assert reads == []


def rows_seen(folder, split, secret=b"", client=None):
    manifest = freeze({name: folder / f"{name}.parquet" for name in ("train", "holdout")})
    types = Types(manifest.schema)
    scans = Engine(manifest, Key.of("id", manifest.schema, "unit"), client, secret=secret)
    return scans._run(Rows(dh.col("place"), types), [split], types)[0]


@pytest.fixture
def placed(tmp_path):
    for seed, name in enumerate(["train", "holdout"]):
        table = rows(seed, 30_000).assign(place=np.arange(30_000))
        table.to_parquet(tmp_path / f"{name}.parquet", row_group_size=1000)
    return tmp_path


def test_a_units_rows_keep_their_order_and_its_coin_needs_the_secret(placed, small_workers, monkeypatch):
    def coins(secret, client=None):
        buckets = rows_seen(placed, "holdout", secret, client)
        units = [unit for bucket in buckets for unit in bucket.groupby("unit").value.agg(list).items()]
        assert sorted(places for _, places in units) == expected
        return pd.Series({places[0]: number % 2 for number, places in units}).sort_index()

    expected = sorted(rows(1, 30_000).reset_index().groupby("id")["index"].agg(list))
    public, first, second = map(coins, [b"", b"one", b"two"])
    for agreement in (first == 1, first == public, first == second):
        assert abs(agreement.mean() - 0.5) < 2 / math.sqrt(len(expected))
    monkeypatch.setattr(shards, "_FEWEST_ROWS", 1)
    assert coins(b"one", small_workers).equals(first)


def test_the_sample_is_the_heads_of_row_groups_and_knows_no_units(placed, small_workers, monkeypatch):
    assert sorted(pd.concat(rows_seen(placed, "sample")).value) == list(range(30_000))
    monkeypatch.setattr(shards, "_SAMPLE_ROWS", 2400)
    monkeypatch.setattr(shards, "_FEWEST_ROWS", 1)
    heads = [1000 * group + row for group in (0, 4, 8, 12, 16, 20, 24, 29) for row in range(300)]
    for client in (None, small_workers):
        parts = rows_seen(placed, "sample", client=client)
        assert sorted(pd.concat(parts).value) == heads and all(part.unit.is_unique for part in parts)


def test_a_failed_scan_gives_only_an_id_and_logs_no_cell(make_study, monkeypatch, caplog, capfd):
    def broken(*_):
        raise pa.ArrowInvalid("Could not read " + "secret".upper())

    study = make_study(rows(1), rows(2))
    with monkeypatch.context() as patch, pytest.raises(errors.EngineError) as failure:
        patch.setattr(shards, "to_column", broken)
        study.ask(dh.mean(x > 0))
    log = (study.folder / "errors.log").read_text()
    assert log.split()[1] in str(failure.value) and "ArrowInvalid" in log
    assert "SECRET" not in log + str(failure.getrepr()) + caplog.text + "".join(capfd.readouterr())
    assert study.status().checks == 0
    assert study.ask(dh.mean(x > 0)).verdict == "confirmed"


def test_categories_and_extremes_of_the_holdout_stay_inside(make_study):
    plain, marked = rows(2), rows(2)
    marked.loc[0, ["g", "x"]] = "SECRET", 123456.0
    queries = [dh.mean(x, range=(-4, 4)), dh.mean(x, by="g"), dh.histogram("g"), dh.quantile(x, 0.999)]
    first, second = (make_study(rows(1), holdout).ask_many(queries) for holdout in (plain, marked))
    assert first == second


def test_sums_too_large_for_int64_are_merged_exactly():
    mean, share = Mean(x._node, None, Range(0.0, 2.0)), Mean((x > 0)._node, None, Range(0.0, 1.0))
    for measure, part in ((mean, np.array([2**32, 2**62, 2**62])), (share, np.array([2**32, 2**32]))):
        job = Summation([measure], Types({"x": FLOAT}), False)
        assert job.finish(job.merge([job.merge([part] * 3), part])) == {measure: Sums(2**34, 2**64, 2**64)}
    # Each bin's sums fit in int64, and those of a slice of several bins do not.
    job = Summation(
        below := [mean._replace(where=(x < at)._node) for at in range(8)], Types({"x": FLOAT}), False
    )
    found = job.finish(np.tile([2**32, 2**62, 2**62], job.program.slots // 3))
    assert [found[each].total for each in below] == [2**62 * bins for bins in range(1, 9)]


@pytest.mark.parametrize(
    ("table", "query", "expected"),
    [
        ({"x": [2**62, 2**62]}, dh.mean(x), 2**62),
        ({"x": [Decimal("1.50"), Decimal("2.50")]}, dh.mean(x), 2),
        ({"x": [5, 5, None, 8]}, dh.mean(x, where=x != 5), 8),
        ({"x": [5, 5, None, 8]}, dh.sql("SELECT avg(x) FROM holdout WHERE x != 5"), 8),
        ({"x": [math.nan, 2.0]}, dh.mean(x.is_null()), 0.5),
        ({"x": [1], "nested": [[1]]}, dh.mean(dh.lit(True)), 1),
    ],
)
def test_small_cases(make_study, table, query, expected):
    answer = make_study({name: values * 1000 for name, values in table.items()}).ask(query)
    assert answer.value == pytest.approx(expected, rel=2**-30)
    assert answer.low < answer.high


def test_files_that_differ_in_columns_and_a_hive_layout(tmp_path, client):
    parts = {
        "g=07": {"s": pa.nulls(1), "x": pa.array([1], pa.int8())},
        "g=7": {"x": [0], "p": [0.75], "s": ["u"]},
        "g=__HIVE_DEFAULT_PARTITION__": {"x": [1.0]},
    }
    for split in ("train", "holdout"):
        for name, columns in parts.items():
            (folder := tmp_path / split / name).mkdir(parents=True)
            table = pa.concat_tables([pa.table(columns)] * 1000).replace_schema_metadata({"of": split})
            pq.write_table(table, folder / "0.parquet")
            pq.write_table(table[:0], folder / "1.parquet")
        (tmp_path / split / "_SUCCESS").touch()
    with dh.create(tmp_path / "study", splits=tmp_path) as study:
        groups, *means = study.ask_many(
            [dh.mean(x, by="g"), dh.mean(x), dh.mean("p"), dh.mean(dh.col("s").is_null())]
        )
    assert {key: answer.value for key, answer in groups.items()} == {"07": 1, "7": 0, None: 1}
    assert [answer.value for answer in means] == pytest.approx([2 / 3, 0.75, 2 / 3])


def test_flights_without_an_arrival_are_left_out(make_study, flights):
    answer = make_study(flights[["arr_delay"]]).ask(dh.mean(dh.col("arr_delay") > 15))
    assert round(answer.value, 4) == 0.2371


@pytest.mark.skipif(not PARQUET.exists(), reason="the Apache Parquet test files are absent")
def test_apaches_test_files_give_their_known_values(client):
    for name, expected in json.loads((PARQUET / "expected.json").read_text())["files"].items():
        manifest = freeze({"holdout": PARQUET / name})
        scans, types = Engine(manifest, None, client), Types(manifest.schema)

        def result(request, scans=scans, types=types):
            return scans.compute([request], ["holdout"], types)[request][0]

        for column, facts in expected["columns"].items():
            value = dh.col(column)
            present = result(Mean(value.is_not_null()._node, None, UNIT))
            assert (present.size, present.total) == (
                expected["rows"],
                facts.get("finite", facts["non_null"]) * U,
            )
            if "true_count" in facts:
                assert result(Mean(value._node, None, UNIT)).total == facts["true_count"] * U
            if "mean" in facts:
                assert result(Extent(value._node)) == (facts["min"], facts["max"])
                span = Range(facts["min"], facts["max"] + 1.0)
                size, total, *_ = result(Mean(value._node, None, span))
                assert span.at(total / size / U) == pytest.approx(
                    facts["mean"], abs=(span.high - span.low) / U
                )
        for column in expected["nested_columns"]:
            with pytest.raises(errors.QueryError, match="nested"):
                types.of(dh.col(column)._node)
        scans.close()


@pytest.mark.parametrize("by", ["g", ["g", "y"]])
@pytest.mark.parametrize("where", [None, x > -1, (x > -1) & (x < 1)], ids=str)
def test_groups_get_the_checks_that_each_would_get_alone(make_study, monkeypatch, by, where):
    scope = {"by": by, "where": where}
    queries = [
        dh.mean(x, **scope),
        dh.f1(x > 0, x > 0.1, **scope),
        dh.root_mean_squared_error(x, x / 2, **scope),
    ]
    study = make_study(rows(1), rows(2))
    together = study.ask_many(queries)
    # With no recipe taken for a single mean, each group gets one built for itself.
    monkeypatch.setattr(build, "Mean", ())
    assert make_study(rows(1), rows(2)).ask_many(queries) == together


def test_ranges_and_groups_are_profiled_once(make_study, monkeypatch):
    study, asked, compute = make_study(rows(1), rows(2)), [], Engine.compute
    first = study.ask(dh.mean(x, by="g"))
    monkeypatch.setattr(Engine, "compute", lambda *args: asked.extend(args[1]) or compute(*args))
    second = study.ask(dh.mean(x, by="g").using(tolerance=0.5))
    assert (second.range, list(second)) == (first.range, ["a", "b", "c"])
    assert set(map(type, asked)) == {Mean}


DEEPER = {
    "arithmetic": lambda value, level: value.abs() if level % 2 else value * 0.999,
    "choices": lambda value, level: dh.when(dh.col("y") | (dh.col("p") < 2)).then(value).otherwise(0.5),
}


@pytest.mark.parametrize("form", [*DEEPER, "long"])
def test_an_expression_at_the_limits_is_answered_by_any_metric(make_study, monkeypatch, form):
    monkeypatch.setattr(nodes, "MAX_TEXT", 100_000)

    def table(seed):
        rng = np.random.default_rng(seed)
        chance = rng.uniform(0.1, 0.9, 3000)
        return pd.DataFrame({"p": chance, "y": rng.random(3000) < chance, "w": rng.random(3000), "g": "a"})

    value = p = dh.col("p")
    if form == "long":
        value = dh.when(g != "q" * (nodes.MAX_TEXT - 200)).then(p).otherwise(0.5)
    while form in DEEPER and value._node.depth < nodes.MAX_DEPTH:
        value = DEEPER[form](value, value._node.depth)
    with pytest.raises(errors.QueryError, match=r"more than 100 deep|over 100,000 characters"):
        dh.when(p > 0).then(value).otherwise(value * 2)
    losses = (dh.log_loss("y", score, sample_weight="w", by="g") for score in (value, p * 0.9))
    queries = [dh.mean(value), dh.compare(*losses), dh.r2("w", value), dh.roc_auc("y", value)]
    study = make_study(table(1), table(2))
    mean, *_ = study.ask_many([dh.Query.from_json(query.to_json()) for query in queries])
    assert mean.guess == pytest.approx(table(1).p.mean() * (0.999**50 if form == "arithmetic" else 1))
    assert study.verify().answers == len(queries)
