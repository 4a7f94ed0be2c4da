"""Names, the history's filters and the spending warning, in a folder and through a server."""

import datetime as dt
import json
import time
import warnings
from contextlib import ExitStack

import pandas as pd
import pytest
from cli.invoking import cli
from service.team import costly, free, http, in_this_process, rows, x

import daskholdout as dh
from daskholdout._service.tokens import Tokens
from daskholdout._study import coordinator
from daskholdout.errors import UsageError


@pytest.fixture
def study(make_study):
    return make_study(rows(1, 5000), rows(2, 5000))


@pytest.fixture
def team(study):
    """Two analysts of one server, and plain HTTP."""
    tokens = [Tokens(study.folder).create(name, "analyst", None)[0] for name in ("ada", "bob")]
    with in_this_process(study.folder) as url, ExitStack() as stack:
        reached = [*(dh.connect(url, token=token) for token in tokens), http(url, tokens[0])]
        for each in reached:
            stack.callback(each.close)
        yield reached


@pytest.fixture
def set_clock(monkeypatch):
    return lambda moment: monkeypatch.setattr(coordinator, "now", lambda: f"2025-03-{moment}+00:00")


def names(answers):
    return [answer.name for answer in answers]


def test_filters_agree_in_a_folder_over_http_and_on_the_command_line(study, team, set_clock):
    ada, bob, plain = team
    set_clock("01T12:00:00")
    assert ada.ask(costly(1), name="a").name == "a"
    set_clock("02T12:00:00")
    bob.ask_many({"b": free(1), "c": dh.mean(x > 0.5, by="g")})
    set_clock("03T12:00:00")
    study.ask(free(2), name="a")
    for filters, expected in [
        ({}, "abca"),
        ({"name": "a"}, "aa"),
        ({"name": "a", "who": "local"}, "a"),
        ({"who": "bob", "last": 1}, "c"),
        ({"since": "2025-03-02T12:00:00Z"}, "bca"),
        ({"since": "2025-03-02T12:00:01Z"}, "a"),
        ({"until": "2025-03-02T13:00+01:00"}, "abc"),
        ({"until": "2025-03-02T12:59+01:00"}, "a"),
        ({"name": "A"}, ""),
    ]:
        options = [f"--{name}={value}" for name, value in filters.items()]
        printed = json.loads(cli("history", study.folder, "--json", *options).stdout)
        for listed in (printed, plain.get("/v1/history", params=filters).json()):
            assert [answer["name"] for answer in listed["answers"]] == list(expected)
        assert names(study.history(**filters)) == names(ada.history(**filters)) == list(expected)
    for shown in (repr(bob.history()[:2]), cli("history", study.folder).stdout):
        lines = [line.split() for line in shown.splitlines()]
        assert lines[0][:4] == ["time", "who", "spent", "query"]
        assert ["2025-03-01", "12:00:00Z", "ada", "1", "a"] in [line[:5] for line in lines]
    assert ">bob<" in study.history()._repr_html_()
    assert "No answer matches --who" in cli("history", study.folder, "--who=eve").stdout

    set_clock("04T12:00:00")
    bob.ask(costly(1), name="a")
    assert [(each.who, each.spent) for each in bob.history(name="a")] == [
        ("ada", 1),
        ("local", 0),
        ("bob", 0),
    ]


def test_a_repeat_is_found_under_its_new_name(study, set_clock):
    set_clock("01T12:00:00")
    first = study.ask(costly(1), name="trial 1")
    set_clock("02T12:00:00")
    for name in ("trial 1", 'trial "2" é', 'trial "2" é'):
        assert study.ask(costly(1), name=name).repeat
    [again] = study.history(name='trial "2" é')
    assert (again, again.repeat, again.spent, again.time) == (first, True, 0, "2025-03-02T12:00:00+00:00")
    assert names(study.history()) == names(study.history(name="trial 1")) == ["trial 1"]
    assert not study.history(name='trial "2" é', until="2025-03-01T13:00Z")
    assert (study.verify().answers, study.status().spent) == (1, 1)


def test_a_time_without_a_zone_is_local_and_a_date_is_a_whole_day(study, set_clock):
    set_clock("01T20:00:00")
    study.ask(free(1))
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", "JST-9")
            time.tzset()
            assert study.history(since=dt.date(2025, 3, 2), until="2025-03-02")
            assert study.history(since=pd.Timestamp("2025-03-02 05:00"), until=dt.datetime(2025, 3, 2, 5))
            assert not study.history(until="2025-03-01")
    finally:
        time.tzset()


def test_bad_filters_and_names_are_refused(study):
    for mistake, words in [
        (lambda: study.ask(costly(1), name=17), "name must be printable text"),
        (lambda: study.history(who=""), "who must be printable text"),
        (lambda: study.history(since="yesterday"), "since must be a datetime"),
        (lambda: study.history(until=pd.NaT), "until must be a datetime"),
        (lambda: study.history(since="2025-03-02", until="2025-03-01"), "Swap them"),
    ]:
        with pytest.raises(UsageError, match=words):
            mistake()
    assert study.status().checks == 0


def test_each_asker_is_warned_of_spending_once(study, team, client):
    def warned(asker, numbers):
        with warnings.catch_warnings(record=True, action="always") as caught:
            for number in numbers:
                assert asker.ask(costly(number)).spent
        return sum("spending fast" in str(each.message) for each in caught)

    assert [warned(study, range(4)), warned(study, [4]), warned(study, range(5, 8))] == [0, 1, 0]
    with dh.open(study.folder, client=client) as reopened:
        assert warned(reopened, [8]) == 0
    assert warned(team[0], range(9, 12)) == 1
    assert "12 of its last 12" in study.status().advice
    study.raise_budget(200)
    assert warned(study, range(12, 15)) == 1
