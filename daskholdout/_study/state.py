"""A study as its folder and ledger describe it right now."""

import copy
import hashlib
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, Self

from daskholdout._answers.periods import Period
from daskholdout._answers.status import Status
from daskholdout._core.account import Account
from daskholdout._data import files, periods
from daskholdout._data.manifest import SPLIT_NAMES, File, Manifest
from daskholdout._data.periods import Address, Attachment, Correction
from daskholdout._data.units import Key
from daskholdout._ledger.revisions import Mark, Revision, in_key
from daskholdout._ledger.store import Ledger
from daskholdout._mechanisms.plans import digest
from daskholdout._mechanisms.refusals import retired
from daskholdout._mechanisms.reusable import policy
from daskholdout._mechanisms.settings import NetMechanism, Settings
from daskholdout._models.formats.model import Model
from daskholdout._query.dtypes import INTEGER, NULL, DType
from daskholdout._query.identity import Editions
from daskholdout._query.query import Spec
from daskholdout._study import advice
from daskholdout.errors import StudyError

MANIFEST = "manifest.json"


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def as_written(number: float) -> Decimal:
    """A float as the decimal that was typed, so that epsilons of 0.1 and 0.2 fit a cap of 0.3."""
    return Decimal(repr(number))


class _Record(NamedTuple):
    """Of a period."""

    time: str
    sizes: dict[str, int]
    arrival: Mark


class State:
    """Its lists are replaced and never changed, so a copy stays as it was."""

    settings: Settings
    budget: int
    window: int | None  # how many of the latest periods count, if not all

    def __init__(self, folder: Path) -> None:
        self.folder, self.ledger = folder, Ledger(folder)
        self.retired, self._last_event = False, 0
        self.revisions = [Revision()]
        self.periods: list[Manifest] = []
        self.arrivals: list[dict[str, Any]] = []  # the event of each period but the first
        self.corrections: list[Correction] = []
        self._records: list[_Record] = []
        self._attached: list[tuple[int, Attachment]] = []  # each with the number of its first revision
        with self.ledger.transaction():
            self.catch_up()
        if not self.periods:
            raise self._not_bound()

    def _not_bound(self) -> StudyError:
        return StudyError(
            f"The {MANIFEST} in {self.folder} is not the one that its ledger is bound to. Restore it."
        )

    def at(self, revision: Revision) -> Self:
        """A copy whose rows are those of this revision."""
        other = copy.copy(self)
        other._select(revision)
        return other

    def _select(self, revision: Revision) -> None:
        self.revision = revision
        self._manifests: list[Manifest] = []
        self._attachments = [attachment for since, attachment in self._attached if since <= revision.number]
        members = [self.periods[number - 1] for number in revision.window]
        self.stored_schema: dict[str, DType] = {}
        for manifest in (self.periods[0], *(attachment.manifest for attachment in self._attachments)):
            self.stored_schema |= periods.schema_of(manifest, members)
        counts = [self._records[number - 1].sizes for number in revision.window]
        totals = {name: sum(sizes.get(name, 0) for sizes in counts) for name in SPLIT_NAMES}
        # The independent units of each split.
        self.sizes = {name: size for name, size in totals.items() if size}
        # If every unit is one row, rows can be counted, and their intervals are exact.
        is_of_rows = sum(self.sizes.values()) == sum(period.rows for period in members)
        self.unit = None if is_of_rows else Key.of(self.settings.unit or (), self.stored_schema, "unit")
        self.editions = Editions(
            sum(self.settings.sizes.values()) != self.periods[0].rows,
            self.settings.domain is not None,
            tuple(correction.columns for correction in self.corrections[: revision.corrections]),
        )

    def has_seen_validation(self, model: Model) -> bool:
        """Whether a model's own record says that it was fitted on more rows than train has, as validation's.

        Once a period has left the window, any of its rows may be among them.
        """
        fitted_rows = (model.refit_of or model).fitted_rows
        if self.settings.guesses_from != "validation" or not fitted_rows:
            return False
        rows = {name: split.rows for name, split in self.manifest.splits.items()}
        if "train" not in rows or self.revision.window.start > 1:
            return False
        return rows["train"] < fitted_rows <= rows["train"] + rows["validation"]

    @property
    def manifests(self) -> list[Manifest]:
        """The window's rows: their own columns, and then each attachment's."""
        if not self._manifests:
            patches = [made.load(self.folder) for made in self.corrections[: self.revision.corrections]]
            self._manifests = periods.pooled(self.periods, self.revision.window, self._attachments, patches)
        return self._manifests

    @property
    def manifest(self) -> Manifest:
        return self.manifests[0]

    @property
    def attachments(self) -> list[Manifest]:
        return self.manifests[1:]

    @property
    def files(self) -> list[File]:
        """Every frozen file that some answer may rest on, also outside the window."""
        frozen = [*self.periods, *(attachment.manifest for _, attachment in self._attached)]
        return [file for manifest in frozen for file in manifest.files]

    def period(self, number: int) -> Period:
        manifest, (time, sizes, _) = self.periods[number - 1], self._records[number - 1]
        return Period(
            number, time, dict(sizes), *(periods.folder_of(manifest, name) for name in SPLIT_NAMES[:2])
        )

    @property
    def float32_columns(self) -> set[str]:
        return {name for each in self.manifests for name in each.float32_columns}

    @property
    def schema(self) -> dict[str, DType]:
        """The columns' types as analysts may know them.

        In a private study they come from the domain, since one protected value can change a stored type.
        """
        columns = dict.fromkeys(self.stored_schema, NULL) | self._columns
        if self.settings.is_default:
            columns.setdefault(periods.COLUMN, INTEGER)
        return columns

    @property
    def _columns(self) -> dict[str, DType]:
        mechanism = self.settings.mechanism
        return mechanism.domain._schema if isinstance(mechanism, NetMechanism) else self.stored_schema

    def catch_up(self) -> None:
        """Apply the ledger's new events, from any process."""
        events = self.ledger.events(self._last_event)
        for number, kind, detail in events:
            self._apply(number, kind, detail)
            self._last_event = number
        if events and self.periods:
            self.ledger.revision = self.revisions[-1]
            self._select(self.revisions[-1])

    def _apply(self, event: int, kind: str, detail: dict[str, Any]) -> None:
        if kind == "created":
            self.settings = Settings.from_data(detail)
            self.window = self.settings.window
            if sha256(text := files.read_text(self.folder / MANIFEST)) != self.settings.manifest_sha256:
                raise self._not_bound()
            self._add_period(text, _Record(self.ledger.time_of(event), self.settings.sizes, Mark()))
        if kind in ("created", "budget"):
            self.budget, self._budget_since = detail["budget"], detail.get("after_check", 0)
        elif kind == "attached":
            latest = self.revisions[-1]
            attachment = Attachment(latest.window, Manifest.from_json(detail["manifest"], self.folder))
            self._attached = [*self._attached, (latest.number, attachment)]
        elif kind == "added":
            record = _Record(self.ledger.time_of(event), detail["sizes"], Mark(*detail["after"]))
            self._add_period(detail["manifest"], record)
            self.arrivals = [*self.arrivals, detail]
        elif kind == "window":
            self.window = detail["window"]
        elif kind == "corrected":
            touched = list(map(Address._make, detail["touched"]))
            self.corrections = [*self.corrections, Correction(detail["sha256"], detail["columns"], touched)]
        elif kind == "retired":
            self.retired = True
        if kind in ("added", "window", "corrected"):
            self._revise(Mark(*detail["after"]))

    def _add_period(self, manifest: str, record: _Record) -> None:
        self.periods = [*self.periods, Manifest.from_json(manifest, self.folder)]
        self._records = [*self._records, record]

    def _revise(self, mark: Mark) -> None:
        latest, last = self.revisions[-1], len(self.periods)
        # A period that has left never comes back.
        window = range(max(latest.window.start, last + 1 - (self.window or last)), last + 1)
        if (window, len(self.corrections)) != (latest.window, latest.corrections):
            fresh_at = self._records[window.start - 1].arrival
            revised = Revision(latest.number + 1, window, len(self.corrections), mark, fresh_at)
            self.revisions = [*self.revisions, revised]

    def require_active(self) -> None:
        if self.retired:
            raise retired()

    def keys_of(self, queries: Iterable[Spec], prefix: str = "") -> list[bytes]:
        """The keys under which the ledger has the answers to these queries, or would have."""
        window, texts = in_key(self.revision.ends), [query.text for query in queries]
        pairs = zip(texts, self.editions.of_each(texts), strict=True)
        return [digest(f"{prefix}{text}{edition}{window}") for text, edition in pairs]

    def account(self) -> Account:
        return self.ledger.account(self.settings.delta)

    def epsilon_spent(self, who: str | None = None) -> Decimal:
        return sum(map(as_written, self.ledger.epsilons(who)), Decimal())

    def advice(self) -> str | None:
        """Why the study is spending fast, if it is. On a domain, spending is how the guesser learns."""
        if self.settings.domain or self.retired:
            return None
        return advice.on_spending(self.ledger.last_check(), self.budget, self.ledger.spent_checks())

    def news_for(self, who: str, spent: int) -> str | None:
        """The advice for an asker who has just spent, unless an earlier batch brought it."""
        if (text := self.advice()) is None:
            return None
        was_given = advice.was_given(who, self._budget_since, self.budget, self.ledger.spent_checks(), spent)
        return None if was_given else text

    def status(self) -> Status:
        settings, mechanism, worn = self.settings, self.settings.mechanism, dict[str, Any]()
        if settings.is_default:
            account, memory = self.account(), policy.Memory.from_data(self.ledger.memory())
            sizes = self.sizes[settings.guesses_from], self.sizes["holdout"]
            times_plain = policy.times_plain(account, memory, *sizes)
            worn = {"widening": policy.wear(account), "times_plain": times_plain, "nats": account.paid}
        return Status(
            checks=self.ledger.last_check(),
            spent=len(self.ledger.spent_checks()),
            budget=self.budget,
            delta=settings.delta,
            retired=self.retired,
            mechanism=type(mechanism).__name__,
            guesses_from=settings.guesses_from,
            unit=settings.unit,
            sizes=dict(self.sizes),
            periods=list(map(self.period, self.revision.window)),
            window=self.window,
            columns={name: str(dtype) for name, dtype in self._columns.items()},
            advice=self.advice(),
            epsilon=mechanism.epsilon if isinstance(mechanism, NetMechanism) else None,
            epsilon_spent=float(self.epsilon_spent()),
            domain=settings.domain.to_data() if settings.domain else None,
            **worn,
        )
