"""Brings a ledger to the present format, whether it is new or of an earlier one. Old formats end here.

Old answers keep their intervals, and new checks take the part of δ that is left. The measures and rules of
old checks are gone from the source, so no new answer rests on one, and the audit holds them to a seal.
"""

import hashlib
import json
import math
import secrets
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any

import numpy as np
from scipy.special import gammaln, logsumexp

from daskholdout._ledger import encoding, old_runs
from daskholdout._mechanisms.plans import KEY_BYTES
from daskholdout._query import identity
from daskholdout._query.decisions import Traits
from daskholdout._query.query import from_data
from daskholdout.errors import QueryError

VERSION = 4
_LATER_CHECKS = 10**6
_SEALED = {
    "answers": "id",
    "rounds": "id",
    "claims": "number",
    "spent_claims": "number",
    "band_checks": "number",
}
# A gate near its limit used to spend, for a precise answer.
_CAUSE = "replace(cause, 'gate', 'precise')"
_GROUP_FIELDS = ("value", "low", "high", "verdict", "range", "decision", "note", "guess", "spent", "withheld")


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


def seal(db: sqlite3.Connection, ends: dict[str, int]) -> str:
    """A hash of each table's rows up to its end."""
    digest = hashlib.sha256()
    for table, key in _SEALED.items():
        for row in db.execute(f"SELECT * FROM {table} WHERE {key} <= ? ORDER BY {key}", (ends[table],)):
            digest.update(repr(row).encode())
    return digest.hexdigest()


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


def weight_left(batches: Sequence[int]) -> float:
    """The weight that formats 2 and 3 had not used after so many batches in each of their two lanes."""
    return sum(math.log(2) / math.log(done + 2) for done in batches) / 2


def migrate(db: sqlite3.Connection, version: int, time: str) -> None:
    """Migrate within the caller's transaction.

    A table that each old release writes to goes, so one that has the study open can check no more.
    """
    query = "SELECT type, name FROM sqlite_master WHERE type IN ('trigger', 'index') AND sql NOT NULL"
    for kind, name in db.execute(query).fetchall():
        db.execute(f"DROP {kind} {name}")
    _add_columns(db, version)
    _rewrite_answers(db, version)
    [[created]] = db.execute("SELECT detail FROM events WHERE kind = 'created'")
    settings = json.dumps(json.loads(created) | {"secret": secrets.token_hex(16)})
    db.execute("UPDATE events SET detail = ? WHERE kind = 'created'", (settings,))
    checks, paid, batches = _from_format_1(db) if version == 1 else _from_lanes(db)
    if paid:
        db.execute(
            "INSERT INTO rounds (time, who, rule, kind, paid, price, batches, memory, first_check, checks) "
            "VALUES (?, 'local', ?, 'migrated', ?, 0, ?, '{}', ?, 0)",
            (time, version, paid, batches, checks + 1),
        )
    if version < 3:
        _add_runs(db)
    ends = {
        table: db.execute(f"SELECT max({key}) FROM {table}").fetchone()[0] or 0
        for table, key in _SEALED.items()
    }
    detail = json.dumps({"format": version, "ends": ends, "seal": seal(db, ends)})
    db.execute("INSERT INTO events VALUES (NULL, ?, 'local', 'migrated', ?)", (time, detail))


def _add_columns(db: sqlite3.Connection, version: int) -> None:
    added = {"answers": ["edition TEXT", "resolution REAL"], "batches": list[str]()}
    added["answers"] += ["first_period INTEGER", "last_period INTEGER", "drifts INTEGER", "numbers BLOB"]
    if version < 3:
        added["answers"] += ["withheld INTEGER"]
        added["batches"] += ["share REAL"]
    if version == 3:
        added["runs"] = ["nats_before REAL"]
    if version == 2:
        added["band_checks"] = ["time TEXT"]
    if version == 1:
        added["answers"] += ["kind TEXT", "gate_limit REAL", "direction TEXT", "sources TEXT"]
        added["batches"] += ["entries INTEGER"]
    for table, columns in added.items():
        for column in columns:
            db.execute(f"ALTER TABLE {table} ADD {column}")


def _rewrite_answers(db: sqlite3.Connection, version: int) -> None:
    """Give answers their traits, their groups as columns, and the keys of today's leaderboards."""
    for (number,) in db.execute("SELECT id FROM answers WHERE key NOT NULL").fetchall():
        [[query, groups, board]] = db.execute(
            "SELECT query, groups, board FROM answers WHERE id = ?", (number,)
        )
        given = json.loads(query)
        if groups is not None:
            rows = list(map(_row_of_group, json.loads(groups))) if version == 1 else json.loads(groups)
            columns = {name: [[*row, False][at] for row in rows] for at, name in enumerate(_GROUP_FIELDS, 1)}
            groups = json.dumps([[row[0] for row in rows], columns, {}])
        db.execute(
            "UPDATE answers SET kind = ?, gate_limit = ?, direction = ?, groups = ?, board = ? WHERE id = ?",
            (*Traits.of(given["query"], given), groups, board and identity.board_of(query, ""), number),
        )


def _row_of_group(part: dict[str, Any]) -> list[Any]:
    """Format 1 spelled an end without a bound as null."""

    def ends(low: float | None, high: float | None) -> list[float]:
        return [-math.inf if low is None else low, math.inf if high is None else high]

    name = [value["infinity"] * math.inf if isinstance(value, dict) else value for value in part["group"]]
    outcome = part["value"], *ends(part["low"], part["high"]), part["verdict"], ends(*part["range"])
    return [name[0] if len(name) == 1 else name, *outcome, *(part[field] for field in _GROUP_FIELDS[5:-1])]


def _from_lanes(db: sqlite3.Connection) -> tuple[int, float, int]:
    """Migrate the rounds of formats 2 and 3. Returns the checks so far, and the account to go on from."""
    for table in ("rounds", "claims"):
        db.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    db.execute("DROP TABLE anchors")
    db.execute(f"UPDATE band_checks SET cause = {_CAUSE} WHERE cause NOT NULL")
    complete_schema(db)
    db.execute("INSERT INTO claims (number, round) SELECT number, round FROM old_claims")
    db.execute(
        f"INSERT INTO spent_claims SELECT number, round, {_CAUSE} FROM old_claims WHERE cause NOT NULL"
    )
    counts = dict(db.execute("SELECT round, count(*) FROM old_claims GROUP BY round"))
    kept = "id, time, who, request_id, rule, kind, paid, first_check, claims"
    before, checks, lanes = 0.0, 0, [0, 0]
    for *lanes, number, kind, paid, first in db.execute(
        "SELECT estimate_batches, decision_batches, id, kind, paid, first_check FROM old_rounds ORDER BY id"
    ):
        price = 0 if kind == "migrated" else paid - before
        db.execute(
            f"INSERT INTO rounds ({kept}, price, batches, checks, memory) "
            f"SELECT {kept}, ?, ?, ?, '{{}}' FROM old_rounds WHERE id = ?",
            (price, sum(lanes), counts.get(number, 0), number),
        )
        before, checks = paid, first + counts.get(number, 0) - 1
    for table in ("old_rounds", "old_claims"):
        db.execute(f"DROP TABLE {table}")
    return checks, before - math.log(weight_left(lanes)), sum(lanes)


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


def _from_format_1(db: sqlite3.Connection) -> tuple[int, float, int]:
    """As `_from_lanes`. Format 1 made all its checks under the lectures' rule."""
    _describe_those_cut_short(db)
    complete_schema(db)
    db.execute(
        "INSERT INTO band_checks SELECT number, who, NULL, key, floor, guess, least, most, cells, charge, "
        f"verdict, cell, cost, {_CAUSE}, measure, NULL, time FROM checks JOIN batches ON batches.id = batch"
    )
    db.execute("DROP TABLE checks")
    checks, spent, cost = db.execute("SELECT count(*), count(cost), total(cost) FROM band_checks").fetchone()
    return checks, opening_price(checks, spent, cost), 0
