"""Brings a ledger to the present format, whether it is new or of an earlier one.

Old answers keep their intervals, and new checks take the weight left.
"""

import json
import math
import sqlite3
from contextlib import suppress
from importlib.resources import files

import numpy as np
from scipy.special import gammaln, logsumexp

from daskholdout._answers import wire
from daskholdout._ledger import encoding, old_runs
from daskholdout._mechanisms.plans import KEY_BYTES
from daskholdout._query.decisions import Traits
from daskholdout._query.query import from_data
from daskholdout.errors import QueryError

VERSION = 3
_LATER_CHECKS = 10**6


def complete_schema(db: sqlite3.Connection) -> None:
    """Add whatever is missing, within the caller's transaction, which `executescript` would commit."""
    for statement in files(__package__).joinpath("schema.sql").read_text().split(";\n"):
        db.execute(statement)
    for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        for change in ("UPDATE", "DELETE"):
            db.execute(
                f"CREATE TRIGGER IF NOT EXISTS no_{change}_{table} BEFORE {change} ON {table} "
                "BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"
            )
    db.execute(f"PRAGMA user_version = {VERSION}")


def opening_price(checks: int, spent: int, cost: float, until: int | None = None) -> float:
    """Minus the log of the weight that format 1 kept for the later checks, had none of them been spent.

    Those checks will never be made, so their weight is free. Any partial sum of it is safe.
    """
    if not checks:
        return 0.0
    later = np.arange(checks + 1, (until or checks + _LATER_CHECKS) + 1, dtype=np.float64)
    turns = math.log(2) * np.log1p(1 / (later + 1)) / (np.log(later + 1) * np.log(later + 2))
    placements = gammaln(later) - gammaln(spent + 1) - gammaln(later - spent)
    return float(math.log((spent + 1) * (spent + 2)) + cost - logsumexp(np.log(turns) - placements))


def migrate(db: sqlite3.Connection, version: int, time: str) -> None:
    """Migrate within the caller's transaction. Format 2's rounds stay as they are, as each names its rule."""
    if version >= VERSION:
        return
    db.execute("ALTER TABLE answers ADD withheld INTEGER")
    db.execute("ALTER TABLE batches ADD share REAL")
    if version == 1:
        _from_format_1(db, time)
    else:
        db.execute("ALTER TABLE band_checks ADD time TEXT")
    complete_schema(db)
    _add_runs(db)


def _add_runs(db: sqlite3.Connection) -> None:
    for batch, request_id, keys, names, answered, *stop in db.execute(
        "SELECT id, request_id, keys, names, answered, stop_kind, stop_message FROM batches "
        "WHERE request_id LIKE 'job/%'"
    ).fetchall():
        queries = [
            db.execute("SELECT query FROM answers WHERE key = ?", (keys[at : at + KEY_BYTES],)).fetchone()[0]
            for at in range(0, answered * KEY_BYTES, KEY_BYTES)
        ]
        if header := old_runs.header(request_id, json.loads(names), queries):
            db.execute(encoding.ADD_RUN, (batch, *encoding.run_to_row(header), old_runs.stopped_by(*stop)))


def _describe_those_cut_short(db: sqlite3.Connection) -> None:
    """Fill in the queries that a stop left without an answer, of which format 1 kept only the JSON."""
    for number, batch, query in db.execute(
        "SELECT id, batch, query FROM answers WHERE key ISNULL"
    ).fetchall():
        label = query
        # Its models were not kept.
        with suppress(QueryError):
            label = str(from_data(json.loads(query), lambda _: None))
        db.execute(
            "UPDATE answers SET label = :label, "
            "spent = (SELECT count(cost) FROM checks WHERE batch = :batch) "
            "- (SELECT total(spent) FROM answers WHERE batch = :batch) WHERE id = :id",
            {"label": label, "batch": batch, "id": number},
        )


def _from_format_1(db: sqlite3.Connection, time: str) -> None:
    """Migrate format 1. Its table `checks` goes, so an old release with the study open can check no more."""
    db.execute("ALTER TABLE batches ADD entries INTEGER")
    for column in ("kind TEXT", "gate_limit REAL", "direction TEXT", "sources TEXT"):
        db.execute(f"ALTER TABLE answers ADD {column}")
    db.execute("DROP TRIGGER no_UPDATE_answers")
    for (number,) in db.execute("SELECT id FROM answers WHERE key IS NOT NULL").fetchall():
        query, groups = db.execute("SELECT query, groups FROM answers WHERE id = ?", (number,)).fetchone()
        given = json.loads(query)
        groups = groups and encoding.groups_to_json(wire.groups_from_data(json.loads(groups)))
        db.execute(
            "UPDATE answers SET kind = ?, gate_limit = ?, direction = ?, groups = ? WHERE id = ?",
            (*Traits.of(given["query"], given), groups, number),
        )
    _describe_those_cut_short(db)
    complete_schema(db)
    db.execute(
        "INSERT INTO band_checks SELECT number, who, NULL, key, floor, guess, least, most, cells, charge, "
        "verdict, cell, cost, cause, measure, NULL, time FROM checks JOIN batches ON batches.id = batch"
    )
    db.execute("DROP TABLE checks")
    checks, spent, cost = db.execute("SELECT count(*), count(cost), total(cost) FROM band_checks").fetchone()
    db.execute(
        "INSERT INTO rounds (time, who, rule, kind, paid, estimate_batches, decision_batches, memory, "
        "first_check) VALUES (?, 'local', 1, 'migrated', ?, 0, 0, '{}', ?)",
        (time, opening_price(checks, spent, cost), checks + 1),
    )
