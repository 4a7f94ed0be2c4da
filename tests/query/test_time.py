import datetime as dt
from itertools import compress
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import daskholdout as dh
from daskholdout._query.sql.statements import expression
from daskholdout.errors import QueryError

t, u, d = dh.col("t"), dh.col("u"), dh.col("d")
EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
# Whole and half hours, both hemispheres, changes at midnight, a negative saving, and a day that was skipped.
ZONES = ["America/New_York", "Australia/Lord_Howe", "America/Sao_Paulo", "Europe/Dublin", "Pacific/Apia"]
UNITS = ["year", "quarter", "month", "week", "day", "hour", "minute", "second"]
FORMAT = "%Y-%m-%d %H:%M:%S, %y %G %V %U %W %j %u %w %a %A %b %B %I%p 100%% é"


def moments(first, last, rows=1500, seed=0):
    low, high = (np.datetime64(str(year), "us").astype(int) for year in (first, last))
    return np.random.default_rng(seed).integers(low, high, rows)


def around_changes(zone, year):
    """Every 20 minutes within a day of each change of the clocks."""
    days = [dt.datetime(year, 1, 1, tzinfo=dt.UTC) + dt.timedelta(day) for day in range(367)]
    offsets = [day.astimezone(ZoneInfo(zone)).utcoffset() for day in days]
    starts = [int(day.timestamp()) for day, a, b in zip(days, offsets, offsets[1:], strict=False) if a != b]
    return np.array([(at + 1200 * step) * 10**6 for at in starts for step in range(-72, 144)], np.int64)


def table_of(microseconds, zone=None):
    stamps = pa.array([*microseconds.tolist(), None], pa.timestamp("us", zone))
    later = microseconds + np.random.default_rng(1).integers(-(10**13), 10**13, len(microseconds))
    days = pa.array([*(microseconds // (86_400 * 10**6)).tolist(), None], pa.date32())
    return pa.table({"t": stamps, "u": pa.array([None, *later[1:].tolist(), 0], stamps.type), "d": days})


def plain(column):
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("us"))
    return (column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column).to_pylist()


def in_duckdb(table, texts, zone="UTC"):
    with duckdb.connect() as db:
        db.execute(f"SET TimeZone = '{zone}'")
        db.register("holdout", table)
        return list(map(plain, pa.table(db.sql(f"SELECT {', '.join(texts)} FROM holdout")).columns))


def assert_same(names, ours, theirs):
    for name, mine, expected in zip(names, ours, theirs, strict=True):
        assert [(at, a, b) for at, (a, b) in enumerate(zip(mine, expected, strict=True)) if a != b][
            :3
        ] == [], name


@pytest.mark.parametrize("zone", [*ZONES, "Africa/Casablanca", "Asia/Kathmandu"])
def test_clocks_are_zoneinfos_in_any_year(evaluate, zone):
    changes = [around_changes(zone, year) for year in (1945, 2011, 2045, 2100, 2499, 2500, 9000)]
    instants = np.concatenate([moments(1800, 2600), moments(2600, 9999), *changes])
    local = [(EPOCH + dt.timedelta(microseconds=at)).astimezone(ZoneInfo(zone)) for at in instants.tolist()]
    walls = [(each.replace(tzinfo=dt.UTC) - EPOCH) // dt.timedelta.resolution for each in local]
    converted = t.dt.convert_time_zone(zone)
    assert evaluate(table_of(instants), converted.dt.replace_time_zone(None)) == [[*walls, None]]
    hours, days = evaluate(table_of(instants, zone), t.dt.hour(), (t + dt.timedelta(0)).dt.day())
    assert (hours[:-1], days[:-1]) == ([each.hour for each in local], [each.day for each in local])


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "Europe/Dublin", "Asia/Kolkata"])
def test_the_builder_agrees_with_polars(evaluate, zone):
    table = table_of(np.concatenate([moments(1950, 2037), around_changes(zone or "Europe/Oslo", 2011)]), zone)
    every = ["1y", "10y", "1q", "1mo", "5mo", "1w", "2w", "1d", "3d", "6h", "1h", "15m", "10s"]
    calls = [("t", "truncate", each) for each in every] + [("d", "truncate", each) for each in every[:9]]
    calls += [(name, part) for name in "td" for part in ("week", "iso_year")]
    calls += [("t", "strftime", each) for each in (FORMAT, "%F %T", "%Y-%m", "%H", "plain")]
    calls += [("d", "strftime", "%G-W%V"), ("t", "replace_time_zone", None)]
    calls += [("t", "convert_time_zone", "Asia/Tokyo")]

    def built(col):
        return [getattr(col(name).dt, method)(*given) for name, method, *given in calls]

    theirs = [plain(pl.from_arrow(table).select(each).to_arrow().column(0)) for each in built(pl.col)]
    assert_same(calls, evaluate(table, *built(dh.col)), theirs)


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("ambiguous", ["earliest", "latest", "null"])
def test_a_clock_time_that_came_twice_or_never_is_read_as_by_polars(evaluate, zone, ambiguous):
    table = table_of(around_changes(zone, 2011))
    theirs = pl.col("t").dt.replace_time_zone(zone, ambiguous=ambiguous, non_existent="null")
    expected = plain(pl.from_arrow(table).select(theirs).to_arrow()["t"])
    assert expected.count(None) > 1
    assert evaluate(table, t.dt.replace_time_zone(zone, ambiguous=ambiguous)) == [expected]


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "America/Sao_Paulo", "Asia/Kolkata"])
def test_sql_agrees_with_duckdb_set_to_the_columns_zone(evaluate, zone):
    changes = [around_changes(zone or "America/New_York", year) for year in (2011, 2045)]
    table = table_of(np.concatenate([moments(1970, 2200), *changes]), zone)
    texts = [f"date_trunc('{unit}', {name})" for unit in UNITS for name in "td"]
    # From a day whose midnight was skipped, DuckDB counts a day too few.
    if zone != "America/Sao_Paulo":
        texts += [f"date_diff('{unit}', t, u)" for unit in UNITS] + ["date_diff('day', t, '2025-01-01')"]
    texts += [f"datediff('{unit}s', d, DATE '2024-02-29')" for unit in UNITS]
    texts += [f"{part}({name})" for part in ("week", "weekofyear", "isoyear", "yearweek") for name in "td"]
    texts += [f"strftime(t, '{FORMAT}')", "strftime('%Y-%m', d)", "extract(week FROM t)", "t::TIMESTAMP"]
    texts += [
        "date_part('isoyear', t)",
        "t AT TIME ZONE 'America/New_York'",
    ]
    texts += ["timezone('Australia/Lord_Howe', t)", "d AT TIME ZONE 'Asia/Tokyo'", "d::TIMESTAMP"]
    texts += [
        "strftime(date_trunc('week', t), '%b') IN ('Jan', 'Dec')",
        "strftime(t, '%m') < strftime(u, '%d')",
    ]
    texts += [
        "upper(coalesce(strftime(u, '%a'), 'none'))",
        "strftime(t, '%Y%m')::INT",
        "strftime(t, '%a') IS NULL",
    ]
    texts += [
        "hour(t::TIMESTAMP AT TIME ZONE 'UTC' AT TIME ZONE 'Europe/London')",
        "date_trunc('month', DATE '2024-02-29')",
    ]
    texts += ["strftime(CASE WHEN strftime(t, '%a') = 'Mon' THEN t ELSE u END, '%Y')"]
    ours, theirs = evaluate(table, *map(expression, texts)), in_duckdb(table, texts, zone or "UTC")
    if zone:
        # Of a start that the clocks show twice DuckDB takes the second, even if it is after the row.
        shown_twice = [
            each.dt.truncate(every).dt.replace_time_zone(None).dt.replace_time_zone(zone).is_null()
            for each in (t, u)
            for every in ("1h", "1d", "1mo", "1q")
        ]
        kept = ~np.any(evaluate(table, *shown_twice), axis=0)
        assert kept.mean() > 0.95
        ours, theirs = ([list(compress(column, kept)) for column in each] for each in (ours, theirs))
    assert_same(texts, ours, theirs)


def test_no_moment_makes_a_function_fail(evaluate):
    table = {"t": pa.array([2**63 - 2, -(2**63) + 2, 10**18], pa.timestamp("us", "America/New_York"))}
    texts, _, _, years = evaluate(
        table, t.dt.strftime("%F %T"), t.dt.truncate("1mo"), t.dt.week(), dh.date_diff("year", t, t)
    )
    assert (texts, years[2]) == ([None] * 3, 0)


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_periods_serve_as_groups_and_slices(make_study, zone):
    hours = np.datetime64("2045-03-11T20", "us").astype(int) + np.arange(20_000) % 80 * 900 * 10**6
    table = table_of(hours, zone)[:-1].append_column("y", pa.array(np.arange(20_000) % 7 < 3))
    study = make_study(table)
    for key in ["date_trunc('hour', t)", "date_trunc('day', t)", "strftime(t, '%d %b')", "week(t)"]:
        statement = f"SELECT {key} AS k, avg(y::INT) FROM holdout WHERE strftime(t, '%H') > '00' GROUP BY k"
        with duckdb.connect() as db:
            db.execute(f"SET TimeZone = '{zone or 'UTC'}'")
            db.register("holdout", table)
            found = pa.table(db.sql(statement))
        expected = dict(zip(map(str, found[0].to_pylist()), found[1].to_pylist(), strict=True))
        query = dh.Query.from_json(dh.sql(statement).to_json())
        assert {str(k): part.value for k, part in study.ask(query).groups.items()} == pytest.approx(expected)
    assert study.verify().answers == 4


def test_the_hour_that_comes_twice_is_two_groups(make_study):
    instants = np.datetime64("2045-11-05T05", "us").astype(int) + np.arange(4000) * 1_800_000
    table = table_of(instants, "America/New_York")[:-1].append_column("y", pa.array(np.arange(4000) < 2000))
    answer = make_study(table).ask(dh.mean("y", by=t.dt.truncate("1h")))
    found = {key: part.value for key, part in answer.groups.items()}
    assert found == {"2045-11-05 01:00:00-04:00": 1, "2045-11-05 01:00:00-05:00": 0}


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: t.dt.truncate("month"), "as in '1mo'"),
        (lambda: t.dt.truncate("0d"), "not a period"),
        (lambda: t.dt.strftime("%Y %Z"), "no code '%Z'"),
        (lambda: t.dt.strftime("50%"), "no code '%'"),
        (lambda: t.dt.strftime("%Y" * 51), "up to 100"),
        (lambda: t.dt.convert_time_zone("Europe/Olso"), "Did you mean 'Europe/Oslo'"),
        (lambda: t.dt.convert_time_zone("Oslo"), "Did you mean 'Europe/Oslo'"),
        (lambda: t.dt.convert_time_zone("localtime"), "no time zone"),
        (lambda: t.dt.convert_time_zone(None), "must be printable text"),
        (lambda: t.dt.replace_time_zone("UTC", ambiguous="raise"), "ambiguous cannot be"),
        (lambda: t.dt.year().dt.truncate("1d"), "needs date or timestamp"),
        (lambda: dh.date_diff("fortnight", t, u), "unit cannot be"),
        (lambda: dh.date_diff("day", "t", "u"), "dh.col"),
        (lambda: dh.date_diff("day", t, u.dt.replace_time_zone("UTC")), "do not mix"),
        (lambda: expression("date_trunc('decade', t)"), "one of year, quarter"),
        (lambda: expression("strftime(t, u)"), "must be a constant"),
        (lambda: expression("t AT TIME ZONE 'Mars'"), "no time zone"),
    ],
)
def test_a_bad_setting_is_refused_with_its_fix(evaluate, build, complaint):
    with pytest.raises(QueryError, match=complaint):
        evaluate(table_of(moments(2000, 2001, 2)), build())
