"""A format 1 ledger becomes format 2 at once or not at all, and pays for its past."""

import itertools
import math
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from compatibility.format_1 import FOLDER

import daskholdout as dh
from daskholdout._core import bands
from daskholdout._ledger import connection, migration


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FOLDER, tmp_path / "copy") / "default"


def connect(folder):
    return closing(sqlite3.connect(folder / "ledger.sqlite", isolation_level=None))


def contents(folder):
    with connect(folder) as db:
        return db.execute("PRAGMA user_version").fetchone()[0], list(db.iterdump())


def weight_left(checks, spent, cost, until):
    charges = (bands.charge(later, spent, cost, 0.05) for later in range(checks + 1, until + 1))
    return math.fsum(2 * math.exp(-charge) / 0.05 for charge in charges)


@pytest.mark.parametrize(("checks", "spent", "cost"), [(1, 0, 0), (1, 1, 3), (40, 3, 11.5), (60, 60, 200)])
def test_the_opening_price_is_that_of_the_checks_never_made(checks, spent, cost):
    price = migration.opening_price(checks, spent, cost, until=3000)
    assert price == pytest.approx(-math.log(weight_left(checks, spent, cost, 3000)), rel=1e-9)


def test_the_opening_prices_reference_value():
    assert migration.opening_price(1000, 0, 0.0, until=10**6) == pytest.approx(3.686030, abs=1e-6)
    assert migration.opening_price(0, 0, 0.0) == 0
    assert math.isfinite(migration.opening_price(10**6, 500, 5000.0))


def test_old_and_new_weights_add_up_to_at_most_1_over_every_history():
    outcomes, checks, total = 3, 8, 0.0
    for made, spent in itertools.combinations_with_replacement(range(checks, -1, -1), 2):
        histories, cost = math.comb(made, spent) * outcomes**spent, spent * math.log(outcomes)
        if made < checks:
            total += histories * weight_left(made, spent, cost, made + 1)
        else:
            total += histories * math.exp(-migration.opening_price(made, spent, cost, until=10**4))
    assert 0.5 < total <= 1


def test_a_migrated_study_starts_from_its_opening_price(folder, client):
    with connect(folder) as db:
        past = db.execute("SELECT count(*), count(cost), total(cost) FROM checks").fetchone()
    assert past[1]
    with dh.open(folder, client=client) as study:
        assert study.status().nats == pytest.approx(migration.opening_price(*past))
        study.ask(dh.mean(dh.col("x") > 12.345))
        assert study.status().nats >= migration.opening_price(*past)
        assert study.status().checks == past[0] + 1


@pytest.mark.parametrize("kind", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize(
    ("module", "name"), [(migration, "complete_schema"), (migration, "opening_price"), (migration, "migrate")]
)
def test_a_failure_leaves_format_1_whole(folder, monkeypatch, module, name, kind):
    before, real = contents(folder), getattr(module, name)

    def failing(*arguments):
        real(*arguments)
        raise kind

    with monkeypatch.context() as patch, pytest.raises(kind):
        patch.setattr(module, name, failing)
        dh.open(folder)
    assert contents(folder) == before and before[0] == 1
    dh.open(folder).close()
    assert contents(folder)[0] == migration.VERSION


def test_two_that_open_at_once_migrate_once(folder, monkeypatch):
    both_saw_format_1, version, waited = threading.Barrier(2), connection._version, set()

    def after_the_other(db):
        found = version(db)
        if db not in waited:
            waited.add(db)
            both_saw_format_1.wait(60)
        return found

    monkeypatch.setattr(connection, "_version", after_the_other)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(dh.open, [folder, folder])
    with first, second, connect(folder) as db:
        assert len(waited) == 2
        assert first.status() == second.status()
        assert db.execute("SELECT kind FROM rounds").fetchall() == [("migrated",)]


def test_an_earlier_release_that_has_it_open_can_check_no_more(folder):
    with connect(folder) as earlier:
        [row] = earlier.execute("SELECT * FROM checks WHERE number = 1")
        dh.open(folder).close()
        with pytest.raises(sqlite3.OperationalError, match="checks"):
            earlier.execute(f"INSERT INTO checks VALUES ({', '.join('?' * len(row))})", row)


def test_a_migrated_ledger_is_append_only(folder):
    dh.open(folder).close()
    with connect(folder) as db:
        for change in ("UPDATE answers SET low = 0", "DELETE FROM band_checks", "DELETE FROM rounds"):
            with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                db.execute(change)
