"""The engine as the study uses it: started on demand, on files known to be intact, with opaque errors."""

from __future__ import annotations

import secrets
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from daskholdout._data.watch import Watch
from daskholdout._engine.measures import Cells, Extent, Groups
from daskholdout._query.typecheck import Types
from daskholdout._study.ledger import now
from daskholdout._study.oracle import Oracle
from daskholdout._study.records import digest
from daskholdout._study.settings import MedianOracle, MultiplicativeWeights
from daskholdout._study.state import State
from daskholdout.errors import DataChanged, EngineError

if TYPE_CHECKING:
    from distributed import Client

    from daskholdout._arrays import Ints
    from daskholdout._engine.domains.points import Points
    from daskholdout._engine.engine import Engine
    from daskholdout._mechanisms.private import Release, ReleasePlan

ERROR_LOG = "errors.log"
_MOST_SURVEYED = 1000


class Scanner:
    def __init__(self, state: State, client: Client | None) -> None:
        self._state, self._client = state, client
        self._engine: Engine | None = None
        self._watches: list[Watch] = []
        self._cached_from: Hashable = None
        self._begun_on: tuple[Hashable, ...] = ()
        self._surveyed: dict[Hashable, tuple[Any, ...]] = {}
        self._histograms: dict[str, Ints] = {}
        self.types = Types(state.schema)

    def close(self) -> None:
        if self._engine:
            self._engine.close()
        self._engine = self._cached_from = None

    def begin(self) -> None:
        """Start on new work: check the files, and forget the last batch's expressions and models."""
        self._begun_on = self.check_files()
        self.types = Types(self._state.schema)

    def check_files(self) -> tuple[Hashable, ...]:
        manifests = [self._state.manifest, *self._state.attachments]
        self._watches += map(Watch, manifests[len(self._watches) :])
        return tuple(watch.check() for watch in self._watches)

    def compute(self, requests: Iterable[Any], splits: Sequence[str]) -> dict[Any, tuple[Any, ...]]:
        with self._running() as engine:
            return engine.compute(requests, splits, self.types)

    def survey(self, requests: Iterable[Any], splits: Sequence[str]) -> dict[Any, tuple[Any, ...]]:
        """As `compute`, remembering ranges and groups, which batch after batch asks for again."""
        if len(self._surveyed) > _MOST_SURVEYED:
            self._surveyed.clear()
        keys = {each: (digest(each.text), *splits) for each in requests if isinstance(each, Extent | Groups)}
        found = {each: self._surveyed[key] for each, key in keys.items() if key in self._surveyed}
        if missing := [each for each in requests if each not in found]:
            found |= self.compute(missing, splits)
        self._surveyed |= {key: found[each] for each, key in keys.items()}
        return found

    def release(self, plan: ReleasePlan) -> Release:
        from daskholdout._engine.domains.releases import release

        histogram = self.histogram("holdout")
        with self._running() as engine:
            return release(engine.client, plan, histogram)

    def histogram(self, split: str) -> Ints:
        if split not in self._histograms:
            domain = self._state.settings.domain
            assert domain
            [[self._histograms[split]]] = self.compute([Cells(domain.cell, domain.size)], [split]).values()
        return self._histograms[split]

    @cached_property
    def points(self) -> Points:
        from daskholdout._engine.domains.points import Points

        assert self._state.settings.domain
        return Points(self._state.settings.domain, self._state.schema)

    @cached_property
    def oracle(self) -> Oracle:
        settings = self._state.settings
        assert isinstance(settings.mechanism, MedianOracle | MultiplicativeWeights)
        return Oracle(settings.mechanism, settings.sizes["holdout"], self.points, self.histogram)

    @contextmanager
    def _running(self) -> Iterator[Engine]:
        # Dask and Numba take a second to import, which `status` and repeats can do without.
        from daskholdout._engine.engine import Engine
        from daskholdout._engine.tasks import Failure

        before = self._begun_on
        self._engine = self._engine or Engine(self._state.manifest, self._state.unit, self._client)
        if before != self._cached_from:
            self._engine.reset(self._state.attachments)
            self._cached_from = before
        try:
            yield self._engine
        except Failure as failure:
            self.check_files()
            raise self._opaque(failure) from None
        # Columns may have been attached since.
        if self.check_files()[: len(before)] != before:
            raise DataChanged("A file of the study was touched while it was being read. Ask again.")

    def _opaque(self, failure: Exception) -> EngineError:
        incident = secrets.token_hex(4)
        with suppress(OSError), (self._state.folder / ERROR_LOG).open("a") as log:
            log.write(f"{now()} {incident}\n{failure}\n\n")
        return EngineError(
            "The scan failed, and nothing was spent. "
            f"The custodian can look up {incident} in the study's {ERROR_LOG}."
        )
