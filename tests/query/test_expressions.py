import copy
import datetime as dt
import json
import math
import pickle
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import daskholdout as dh
from daskholdout.errors import QueryError

x, s, t = dh.col("x"), dh.col("s"), dh.col("t")


def test_the_json_form_is_pinned():
    query = dh.mean(x > 15, where=s.is_in(["b", "a", "b"]), range=(0, 1)).using(guess=0.25)
    assert query.to_json() == (
        '{"version":1,"query":"mean","range":[0.0,1.0],"value":{"gt":[{"col":"x"},15]},'
        '"where":{"is_in":[{"col":"s"},"a","b"]},"guess":0.25}'
    )
    assert pickle.loads(pickle.dumps(query)) == copy.deepcopy(query) == query
    with pytest.raises(AttributeError):
        query._spec = None


@pytest.mark.parametrize(
    ("spelled", "plain"),
    [
        (np.int8(3), 3),
        (np.float32(0.5), 0.5),
        (Decimal("0.5"), 0.5),
        (np.True_, True),
        (np.str_("a"), "a"),
        (math.nan, None),
        (pd.NaT, None),
        (np.datetime64("NaT"), None),
        (-0.0, 0.0),
        (10**400, math.inf),
        (pd.Timestamp("2020-01-02 03:04"), dt.datetime(2020, 1, 2, 3, 4)),
        (np.datetime64("2020-01-02T03:04"), dt.datetime(2020, 1, 2, 3, 4)),
        (pd.Timedelta("1h"), dt.timedelta(hours=1)),
        (np.timedelta64(1, "h"), dt.timedelta(hours=1)),
    ],
)
def test_equal_constants_give_one_query(spelled, plain):
    assert (
        dh.mean(dh.lit(spelled))
        == dh.mean(dh.lit(plain))
        == dh.Query.from_json(dh.mean(dh.lit(plain)).to_json())
    )


def test_numpy_scalars_work_on_the_left():
    assert dh.mean(np.float64(2) * x > np.int64(1)) == dh.mean(2.0 * x > 1)


@pytest.mark.parametrize(
    ("expr", "shown"),
    [
        (abs(-x), "(-x).abs()"),
        (-abs(x), "-x.abs()"),
        ((-x) ** 2, "(-x) ** 2"),
        ((-2) ** x, "(-2) ** x"),
        ((~x).fill_null(True), "(~x).fill_null(True)"),
        (abs(-x + 1), "(-x + 1).abs()"),
        (-x * -2, "-x * -2"),
    ],
)
def test_a_sign_is_shown_with_what_it_applies_to(expr, shown):
    assert repr(expr) == f"<Expr {shown}>"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: x > 1 and x < 2, "Use &"),
        (lambda: 1 < x < 2, "Use &"),
        (lambda: x == None, "is_null"),  # noqa: E711
        (lambda: x + (lambda row: 1), "function cannot be part"),
        (lambda: x > [1], "list cannot"),
        (lambda: s.is_in("JFK"), "list of constants"),
        (lambda: dh.mean(dh.when(x > 1)), r"\.then"),
        (lambda: dh.col(3), "must be text"),
        (lambda: x.cast("int"), "int, float or bool"),
        (lambda: dh.mean(x, range=(1, 1)), "low < high"),
        (lambda: dh.mean(x, range=5), "a pair"),
        (lambda: dh.mean(x, range=(0, math.inf)), "finite"),
        (lambda: s == "\ud800", "Unicode"),
        (lambda: dh.mean(x).using(margin=0.1, tolerance=0.1), "Drop margin"),
        (lambda: dh.mean(x).using(guess=1, precise=True), "checks no guess"),
        (lambda: dh.mean(x, by=dh.bins([1])), "name what they cut"),
        (lambda: dh.bins([2, 1]), "rise"),
    ],
)
def test_mistakes_in_building_name_their_fix(build, message):
    with pytest.raises(QueryError, match=message):
        build()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not valid JSON"),
        ("[" * 100_000, "too deeply"),
        ("3", "A query is an object"),
        ('{"query": "maen"}', "Did you mean 'mean'"),
        ('{"query": "mean"}', "needs the field 'value'"),
        ('{"query": "mean", "value": "x", "wehre": 1}', "Did you mean 'where'"),
        ('{"query": "mean", "value": "x", "version": 2}', "Upgrade"),
        ('{"query": "mean", "value": {"gt": [1]}}', "list of 2"),
        ('{"query": "mean", "value": {"eval": []}}', "no operator"),
        ('{"query": "mean", "value": {"timestamp": "noon"}}', "ISO 8601"),
        ('{"query": "mean", "value": {"predict": ["abc", 0]}}', "hash of a model"),
        ('{"query": "mean", "value": "x", "models": {"a": "!"}}', "base64"),
        ('{"query": "mean", "value": ' + '{"not": [' * 200 + "true" + "]}" * 200 + "}", "nested"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_json_names_its_fault(text, message):
    with pytest.raises(QueryError, match=message):
        dh.Query.from_json(text)


def test_long_chains_are_flat_and_runaway_expressions_are_refused(evaluate):
    total = dh.lit(0)
    for weight in range(3000):
        total = total + weight * x if weight % 2 else total - x
    assert evaluate({"x": [2]}, total) == [[2 * (1500**2 - 1500)]]
    assert len(json.loads(dh.mean(total).to_json())["value"]["add"]) == 3001
    for grow, limit in ((lambda e: e * e, "characters"), (abs, "nested more than 100")):
        with pytest.raises(QueryError, match=limit):
            expr = x
            for _ in range(200):
                expr = grow(expr)


def test_the_deepest_expression_allowed_runs(evaluate):
    expr = x
    for _ in range(50):
        expr = dh.when(dh.col("p")).then(-expr).otherwise(0)
    assert evaluate({"x": [3], "p": [True]}, expr) == [[3]]
    assert dh.Query.from_json(dh.mean(expr).to_json()) == dh.mean(expr)


def test_nulls_and_nans(evaluate):
    assert evaluate({"x": [5, 5, None, 8]}, x != 5) == [[False, False, None, True]]
    assert evaluate({"x": [math.nan, 2.0]}, x > 1, x.is_null()) == [[None, True], [True, False]]
    assert evaluate({"x": [1, 2, None]}, x.is_in([1, None]), x.is_in([])) == [
        [True, None, None],
        [False, False, None],
    ]
    assert evaluate({"x": pa.nulls(1)}, x > 1, x.fill_null(2), x.str.len_chars()) == [[None], [2], [None]]


def test_integers_keep_every_digit(evaluate):
    table = {"x": [2**53, 2**53 + 1, None, -(2**63)]}
    assert evaluate(table, x == 2**53 + 1, x > float(2**53)) == [[False, True, None, False]] * 2
    least = -(2**63)
    assert evaluate(table, x == least, x <= least, x.is_in([least])) == [[False, False, None, True]] * 3


def test_the_engine_compares_a_float32_exactly_as_stored_measures_and_models_need(evaluate):
    assert evaluate({"x": np.float32([0.1])}, x > 0.1, x == np.float32(0.1)) == [[True], [True]]


def test_a_zoned_column_is_read_on_its_own_clocks(evaluate):
    moments = pd.to_datetime(["2013-03-10 06:30Z", "2013-03-10 07:30Z", "2014-01-01 03:00Z"]).tz_convert(
        "America/New_York"
    )
    three = dt.datetime(2013, 3, 10, 3, 30, tzinfo=ZoneInfo("America/New_York"))
    results = evaluate(
        {"t": moments},
        t.dt.hour(),
        t.dt.year(),
        t == "2013-03-10 03:30",
        t == three,
        t.dt.time() > "03:00",
        t.dt.date() == "2013-12-31",
    )
    second = [False, True, False]
    assert results == [
        list(moments.hour),
        [2013] * 3,
        second,
        second,
        [False, True, True],
        [False, False, True],
    ]


def test_the_calendar_agrees_with_pandas_over_four_centuries(evaluate):
    days = pd.date_range("1700-01-01", "2101-01-01")
    parts = evaluate(
        {"t": days}, t.dt.year(), t.dt.month(), t.dt.day(), t.dt.ordinal_day(), t.dt.weekday() - 1
    )
    assert parts == [
        list(each) for each in (days.year, days.month, days.day, days.day_of_year, days.day_of_week)
    ]


def test_text_that_is_no_integer_casts_to_null(evaluate):
    words = [" 12", "+7", "1.5", "x", "", "9223372036854775807", "9223372036854775808", None]
    assert evaluate({"s": words}, s.cast(int)) == [[12, 7, None, None, None, 2**63 - 1, None, None]]
