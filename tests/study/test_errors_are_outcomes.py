"""Once the holdout has been read, an error is paid for like any other outcome."""

import re
import signal
import sqlite3
import traceback
import warnings
from contextlib import closing
from functools import reduce
from operator import add

import numpy as np
import pytest
from service.team import in_this_process

import daskholdout as dh
from daskholdout import errors
from daskholdout._core import menus
from daskholdout._core.accountant import Accountant
from daskholdout._core.statistics import Statistics
from daskholdout._ledger.store import Ledger
from daskholdout._mechanisms.band_plan import BandPlan
from daskholdout._mechanisms.reusable.plan import ReusablePlan
from daskholdout._service.tokens import Tokens
from daskholdout._study.answering import Answers

pytestmark = pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")

SECRET = "0.4242 of the holdout"
x, y = dh.col("x"), dh.col("y")
WRONG = dh.mean(x > 0.2).using(guess=0.1)
# It spends, and its gate is close enough to be decided by a further outcome.
BATCH = [dh.mean(x), WRONG, dh.gate(dh.mean(y), at_least=0.5).using(precise=True)]
BEFORE_THE_COMMIT = [
    (Statistics, "private"),
    (menus, "cell_of"),
    (Accountant, "locate"),
    (menus, "widenings_for"),
    (Accountant, "cover"),
    (menus, "side_chance"),
    (Accountant, "decide"),
    (ReusablePlan, "made"),
    (Ledger, "add_round"),
]
AFTER_THE_COMMIT = [(ReusablePlan, "results"), (Answers, "made"), (Ledger, "add_answers")]


def rows(seed, count=3000):
    rng = np.random.default_rng(seed)
    return {"x": rng.random(count), "y": rng.random(count) < 0.5}


@pytest.fixture
def new_study(make_study):
    return lambda **options: make_study(rows(0), rows(1), **options)


@pytest.fixture
def fail_once(monkeypatch):
    """The step does its work and then raises, so whatever it changed is there to be mishandled."""

    def arrange(owner, name, kind=RuntimeError):
        real = getattr(owner, name)

        def failing(*arguments):
            monkeypatch.setattr(owner, name, real)
            real(*arguments)
            raise kind(SECRET)

        monkeypatch.setattr(owner, name, failing)

    return arrange


def column(study, query):
    with closing(sqlite3.connect(study.folder / "ledger.sqlite")) as db:
        return [value for (value,) in db.execute(query)]


def error_of(ask, batch, kind=errors.EngineError):
    with pytest.raises(kind) as caught:
        ask(batch)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert not getattr(caught.value, "answers", None)
    return caught.value


def named(step):
    return step[1] if isinstance(step, tuple) else None


def failing_at(steps):
    cases = [(step, RuntimeError) for step in steps] + [(steps[at], KeyboardInterrupt) for at in (0, -1)]
    return pytest.mark.parametrize(("step", "kind"), cases, ids=named)


@failing_at(BEFORE_THE_COMMIT)
def test_a_failure_before_the_commit_releases_only_a_priced_error(new_study, fail_once, step, kind):
    study = new_study()
    fail_once(*step, kind)
    error = error_of(study.ask_many, BATCH, errors.EngineError if kind is RuntimeError else kind)
    assert error.__context__ is None
    status = study.status()
    assert (status.checks, status.spent, len(study.history())) == (0, 0, 0)
    if kind is RuntimeError:
        assert column(study, "SELECT kind FROM rounds") == ["failed"] and status.nats > 1
    else:
        assert column(study, "SELECT kind FROM rounds") == ["abandoned"] and status.nats == 0
    study.verify()
    assert study.ask_many(BATCH)[1].spent == 1
    assert study.verify().answers == len(BATCH)


def test_errors_cannot_be_told_apart(new_study, fail_once):
    seen = set()
    for step, kind in [
        (BEFORE_THE_COMMIT[0], MemoryError),
        (BEFORE_THE_COMMIT[4], errors.QueryError),
        (BEFORE_THE_COMMIT[-1], sqlite3.IntegrityError),
    ]:
        study = new_study()
        fail_once(*step, kind)
        error = error_of(study.ask_many, BATCH, errors.HoldoutError)
        seen.add((type(error), re.sub("[0-9a-f]{8}", "", str(error)), repr(study.status())))
    assert len(seen) == 1


@failing_at(AFTER_THE_COMMIT)
def test_a_failure_after_the_commit_leaves_checks_that_repeat_for_free(new_study, fail_once, step, kind):
    study, twin = new_study(), new_study()
    expected = twin.ask_many(BATCH)
    fail_once(*step, kind)
    if kind is RuntimeError:
        error_of(study.ask_many, BATCH)
    else:
        with pytest.raises(kind):
            study.ask_many(BATCH)
    assert_goes_on_as(study, twin, expected)


def assert_goes_on_as(study, twin, expected):
    assert study.status() == twin.status() and not study.history()
    study.verify()
    assert study.ask_many(BATCH) == expected
    assert study.status() == twin.status()
    assert study.verify() == twin.verify()


KILLED = """
import os, signal, sys
import daskholdout as dh
from daskholdout._study.answering import Answers

Answers._single = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
dh.open(sys.argv[1]).ask_many(map(dh.Query.from_json, sys.argv[2:]))
"""


def test_a_kill_between_the_commits_refunds_nothing(new_study, processes):
    study, twin = new_study(), new_study()
    processes.run("-c", KILLED, study.folder, *(query.to_json() for query in BATCH), code=-signal.SIGKILL)
    assert_goes_on_as(study, twin, twin.ask_many(BATCH))


@pytest.mark.parametrize(
    "step", [(Accountant, "check_band"), (BandPlan, "made"), (Ledger, "add_band_checks")], ids=named
)
def test_a_lectures_error_spends(new_study, fail_once, step):
    study = new_study(mechanism=dh.LectureHoldout(queries=50), budget=5)
    fail_once(*step)
    error_of(study.ask_many, [dh.mean(x), WRONG])
    assert (study.status().checks, study.status().spent) == (1, 1)
    assert study.ask(WRONG).spent == 1
    assert study.verify().spent == 2


def test_a_lectures_error_costs_as_much_as_a_correction(new_study, fail_once):
    """The chances of a check's cells leave room for only one more outcome of their own size."""
    study = new_study(mechanism=dh.LectureHoldout(queries=50), budget=5)
    fail_once(Accountant, "check_band")
    error_of(study.ask, WRONG)
    study.ask(WRONG)
    error, correction = column(study, "SELECT cost FROM band_checks ORDER BY number")
    assert error >= correction


def test_a_lectures_checks_outlast_a_failure_to_answer(new_study, fail_once):
    study, twin = (new_study(mechanism=dh.LectureHoldout(queries=50), budget=5) for _ in range(2))
    fail_once(Answers, "made")
    error_of(study.ask, WRONG)
    assert study.status().spent == 1
    assert study.ask(WRONG) == twin.ask(WRONG)
    assert study.verify() == twin.verify()


def test_a_server_prices_an_error_and_keeps_it_opaque(new_study, fail_once):
    study = new_study()
    token = Tokens(study.folder).create("ada", "analyst", None)[0]
    with in_this_process(study.folder) as url, dh.connect(url, token=token) as remote:
        fail_once(Accountant, "cover")
        error_of(remote.ask_many, BATCH)
        assert remote.status().nats > 1
    assert column(study, "SELECT kind || ' ' || who FROM rounds") == ["failed ada"]


@pytest.mark.parametrize("is_priced", [True, False])
def test_a_vote_built_from_errors_misses_only_if_they_are_free(make_study, monkeypatch, is_priced):
    def coins(seed):
        flips = np.random.default_rng(seed).random((49, 1000)) < 0.5
        return {f"c{at}": column for at, column in enumerate(flips)}

    def failing_above_half(accountant, offered):
        if accountant._values[0] > 0.5:
            raise OverflowError
        return locate(accountant, offered)

    study, locate, votes = make_study(coins(0), coins(1)), Accountant.locate, []
    label, *features = map(dh.col, coins(0))
    with monkeypatch.context() as patch:
        patch.setattr(Accountant, "locate", failing_above_half)
        if not is_priced:
            patch.setattr(Ledger, "has_round", lambda *_: True)
        for feature in features:
            try:
                study.ask(dh.rate(label == feature), guess=0.5, tolerance=0.1)
                votes.append(~feature)
            except errors.EngineError:
                votes.append(feature)
    [answer] = study.finish([dh.accuracy(label, reduce(add, (vote.cast(int) for vote in votes)) > 24)])
    assert answer.value > 0.54
    assert (answer.low <= 0.5) == is_priced


ODD_HOLDOUTS = {
    "an empty slice": {"s": np.zeros(400, bool)},
    "one row in the slice": {"s": np.arange(400) == 0},
    "one class": {"y": np.ones(400, bool)},
    "a constant": {"x": np.zeros(400)},
    "no numbers": {"x": np.full(400, np.nan)},
    "huge numbers": {"x": np.resize([1e308, -1e308, np.inf, 5e-324], 400)},
}


@pytest.mark.parametrize("changes", ODD_HOLDOUTS.values(), ids=ODD_HOLDOUTS)
def test_an_odd_holdout_gives_no_warning_and_no_error(make_study, changes):
    everyone = {"s": np.ones(400, bool)}
    study = make_study(rows(0, 400) | everyone, rows(1, 400) | everyone | changes)
    pairs = [
        [metric(label, prediction, where="s") for prediction in predictions]
        for metric, label, predictions in [
            (dh.roc_auc, y, (x, x * x - x)),
            (dh.f1, y, (x > 0.5, x > 0.3)),
            (dh.r2, x, (x * 0.9, x * x)),
            (dh.root_mean_squared_error, x, (x * 0.9, x * x)),
        ]
    ]
    queries = [query for pair in pairs for query in (pair[0], dh.compare(*pair))]
    queries += [
        dh.gate(dh.quantile(x, 0.5, where="s"), at_most=0.5),
        dh.gate(dh.mean(y, where="s", sample_weight=x), at_least=0.5),
        dh.gap(dh.mean(x, by=y, where="s")),
        dh.ladder(dh.mean(x, where="s"), name="only"),
        dh.r2(x * 1e70, x * 1e70, where="s"),
    ]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        answers = [*study.ask_many(queries), *study.finish(queries[:-2])]
        study.verify()
    assert not [each for each in caught if each.category is RuntimeWarning]
    assert all(answer.low <= answer.high for answer in answers)


def test_values_too_large_on_train_are_refused_for_free(make_study):
    study = make_study(rows(0, 400), rows(1, 400))
    with pytest.raises(errors.QueryError, match="Rescale them"):
        study.ask(dh.r2(x * 1e154, x * 1e154))
    assert study.status().checks == 0
