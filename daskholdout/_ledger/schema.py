"""Makes the tables of the present format, in a new ledger or in one that is being migrated."""

import sqlite3
from importlib.resources import files

VERSION = 3


def complete(db: sqlite3.Connection) -> None:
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
