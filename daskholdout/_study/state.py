"""A study as its folder and ledger describe it right now."""

import hashlib
from decimal import Decimal
from pathlib import Path
from typing import Any

from daskholdout._answers.types import Status
from daskholdout._core.account import Account
from daskholdout._core.bands import BandAccount
from daskholdout._data import files
from daskholdout._data.manifest import Manifest
from daskholdout._data.units import Key
from daskholdout._ledger.store import Ledger
from daskholdout._mechanisms.refusals import retired
from daskholdout._mechanisms.reusable import policy
from daskholdout._mechanisms.settings import NetMechanism, Settings
from daskholdout._query.dtypes import NULL, DType
from daskholdout._study import advice
from daskholdout.errors import StudyError

MANIFEST = "manifest.json"


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def as_written(number: float) -> Decimal:
    """A float as the decimal that was typed, so that epsilons of 0.1 and 0.2 fit a cap of 0.3."""
    return Decimal(repr(number))


class State:
    settings: Settings
    budget: int

    def __init__(self, folder: Path) -> None:
        self.folder, self.ledger = folder, Ledger(folder)
        self.attachments: list[Manifest] = []
        self.retired, self._last_event = False, 0
        with self.ledger.transaction():
            self.catch_up()
        text = files.read_text(folder / MANIFEST)
        if not self._last_event or sha256(text) != self.settings.manifest_sha256:
            raise StudyError(
                f"The {MANIFEST} in {folder} is not the one that its ledger is bound to. Restore it."
            )
        self.manifest = Manifest.from_json(text, folder)
        self.unit = Key.of(self.settings.unit, self.manifest.schema, "unit") if self.settings.unit else None

    @property
    def manifests(self) -> list[Manifest]:
        return [self.manifest, *self.attachments]

    @property
    def stored_schema(self) -> dict[str, DType]:
        return {name: dtype for each in self.manifests for name, dtype in each.schema.items()}

    @property
    def float32_columns(self) -> set[str]:
        return {name for each in self.manifests for name in each.float32_columns}

    @property
    def schema(self) -> dict[str, DType]:
        """The columns' types as analysts may know them.

        In a private study they come from the domain, since one protected value can change a stored type.
        """
        return dict.fromkeys(self.stored_schema, NULL) | self._columns

    @property
    def _columns(self) -> dict[str, DType]:
        mechanism = self.settings.mechanism
        return mechanism.domain._schema if isinstance(mechanism, NetMechanism) else self.stored_schema

    def catch_up(self) -> None:
        """Apply the ledger's new events from any process: creation, a new budget, attachments, retirement."""
        for number, kind, detail in self.ledger.events(self._last_event):
            self._apply(kind, detail)
            self._last_event = number

    def _apply(self, kind: str, detail: dict[str, Any]) -> None:
        if kind == "created":
            self.settings = Settings.from_data(detail)
        if kind in ("created", "budget"):
            self.budget, self._budget_since = detail["budget"], detail.get("after_check", 0)
        elif kind == "attached":
            self.attachments = [*self.attachments, Manifest.from_json(detail["manifest"], self.folder)]
        else:
            self.retired = True

    def require_active(self) -> None:
        if self.retired:
            raise retired()

    def accounts(self) -> tuple[Account, BandAccount]:
        return self.ledger.account(self.settings.delta), self.ledger.band_account(self.settings.delta)

    def times_plain(self, account: Account) -> float:
        sizes = self.settings.sizes[self.settings.guesses_from], self.settings.sizes["holdout"]
        memory = policy.Memory.from_data(self.ledger.memory() if account.paid else {})
        return policy.times_plain(account, memory, *sizes)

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
            now = self.times_plain(account := self.ledger.account(settings.delta))
            worn = {
                "widening": now / self.times_plain(Account(settings.delta)),
                "times_plain": now,
                "nats": account.paid,
            }
        return Status(
            checks=self.ledger.last_check(),
            spent=len(self.ledger.spent_checks()),
            budget=self.budget,
            delta=settings.delta,
            retired=self.retired,
            mechanism=type(mechanism).__name__,
            guesses_from=settings.guesses_from,
            unit=settings.unit,
            sizes=dict(settings.sizes),
            columns={name: str(dtype) for name, dtype in self._columns.items()},
            advice=self.advice(),
            epsilon=mechanism.epsilon if isinstance(mechanism, NetMechanism) else None,
            epsilon_spent=float(self.epsilon_spent()),
            domain=settings.domain.to_data() if settings.domain else None,
            **worn,
        )
