"""What only the custodian does: create a study, raise its budget, attach predictions."""

import math
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from daskholdout._data import claims, cluster, files, marks
from daskholdout._data.manifest import Manifest, freeze
from daskholdout._data.units import Key, distinct_units
from daskholdout._ledger.database import FILE
from daskholdout._ledger.store import Ledger
from daskholdout._mechanisms.settings import LectureHoldout, Mechanism, OnDomain, Settings
from daskholdout._study.batch import LOCAL
from daskholdout._study.domain_setup import complete
from daskholdout._study.state import MANIFEST, State, sha256
from daskholdout._warning import warn
from daskholdout.errors import StudyError, UsageError

if TYPE_CHECKING:
    from distributed import Client

_DEFAULT_BUDGET = 100


def create(
    folder: Path,
    sources: Mapping[str, files.Locations],
    budget: int | None,
    delta: float,
    unit: str | Sequence[str] | None,
    mechanism: Mechanism,
    reuse_holdout: bool,
    client: "Client | None" = None,
) -> None:
    cluster.check_client(client)
    if files.is_file(folder / FILE):
        raise StudyError(f"There is already a study at {folder}. Open it, or name another folder.")
    if isinstance(mechanism, OnDomain):
        if budget is not None or unit is not None:
            raise UsageError(
                f"A {type(mechanism).__name__} sets its own budget and counts rows. "
                "Drop the budget and the unit."
            )
    elif "train" not in sources:
        raise UsageError("A study guesses from train, so it needs a train split. Name one with train=.")
    manifest = freeze(sources, client)
    key = None if unit is None else Key.of(unit, manifest.schema, "unit")
    sizes = _sizes(manifest, key)
    if isinstance(mechanism, OnDomain):
        mechanism, budget = complete(mechanism, manifest)
    elif isinstance(mechanism, LectureHoldout):
        _require_equal(sizes["train"], sizes["holdout"])
    text = manifest.to_json(folder)
    settings = Settings(
        mechanism=mechanism,
        budget=_DEFAULT_BUDGET if budget is None else budget,
        delta=delta,
        rounds_edges=True,
        sizes=sizes,
        manifest_sha256=sha256(text),
        fingerprint=manifest.fingerprint,
        unit=list(key.columns) if key else None,
        is_split_in_time=marks.is_split_in_time(manifest),
    )
    with (
        claims.claim(manifest, sources["holdout"], folder, insist=reuse_holdout) as caution,
        files.new_folder(folder) as staging,
    ):
        for warning in filter(None, [caution, *map(_exposed_seed, marks.records_with_seed(manifest))]):
            warn(warning)
        files.create_text(staging / MANIFEST, text)
        with closing(Ledger.create(staging)) as ledger, ledger.transaction(write=True):
            ledger.add_event("created", settings.to_data(), LOCAL)


def _exposed_seed(record: files.Place) -> str:
    return (
        f"{record} holds the split's seed, from which an analyst can tell where the holdout's rows lie. "
        "Delete its line there. If an analyst may have seen it, split fresh data."
    )


def _require_equal(train: int, holdout: int) -> None:
    if abs(train - holdout) > 6 * math.sqrt(train + holdout):
        raise UsageError(
            "A LectureHoldout needs train and holdout of equal size. Split with holdout=0.5, validation=0."
        )


def _sizes(manifest: Manifest, key: Key | None) -> dict[str, int]:
    if key is None:
        if split_by := marks.split_key(manifest):
            warn(
                f"These splits were made by the key {', '.join(split_by)}, but the study counts rows. "
                "If rows that share it are not independent, its intervals will be too narrow: "
                "create the study with unit=."
            )
        return {name: split.rows for name, split in manifest.splits.items()}
    units = distinct_units(manifest, key)
    # If train is the rows before a cutoff, it may share units with the holdout: a unit's early rows are
    # in train whether its later rows went to validation or to the holdout.
    exempt = {"holdout", "train"} if marks.is_train_the_past(manifest) else {"holdout"}
    for name in sorted(units.keys() - exempt):
        if len(np.intersect1d(units[name], units["holdout"], assume_unique=True)):
            warn(
                f"Some values of {', '.join(key.columns)} occur in both {name} and the holdout, so the "
                "holdout is not independent of it and intervals may miss. Split again with key=."
            )
    return {name: len(found) for name, found in units.items()}


def raise_budget(state: State, budget: int, who: str) -> None:
    state.require_active()
    if not state.settings.is_default:
        name = type(state.settings.mechanism).__name__
        raise UsageError(f"A {name}'s budget is fixed. Only the default mechanism can raise it.")
    if budget < state.budget:
        raise UsageError(
            f"The budget is {state.budget} and can only rise. Give the new total, not the increase."
        )
    if budget > state.budget:
        state.ledger.add_event("budget", {"budget": budget, "after_check": state.ledger.last_check()}, who)


@contextmanager
def aligned(
    state: State, table: object, key: str | Sequence[str], columns: Sequence[str] | None
) -> Iterator[Manifest]:
    """Write a table into the study's folder, row for row with the splits.

    It stays only if the body succeeds.
    """
    from daskholdout._data.attachments import align

    state.require_active()
    folder = state.folder / "attached" / secrets.token_hex(8)
    try:
        yield align(
            table, Key.of(key, state.manifest.schema, "key"), columns, state.manifest, state.schema, folder
        )
    except Exception:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def record_attachment(state: State, attachment: Manifest, key: str | Sequence[str], who: str) -> None:
    if clashes := attachment.schema.keys() & state.schema.keys():
        raise UsageError(f"Another process has just attached {min(clashes)!r}. Rename the column.")
    state.ledger.add_event("attached", {"key": key, "manifest": attachment.to_json(state.folder)}, who)
