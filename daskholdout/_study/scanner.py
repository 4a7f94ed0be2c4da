"""The engine as the study uses it: started on demand, on files known to be intact, with opaque errors."""

from __future__ import annotations

import math
import secrets
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from daskholdout import _interruption
from daskholdout._core.account import Account
from daskholdout._core.accountant import Accountant
from daskholdout._core.bands import BandAccount
from daskholdout._core.holdout import HoldoutSums
from daskholdout._core.scale import U
from daskholdout._core.sums import AnySums, GroupSums, RankSums, Sums
from daskholdout._data.manifest import Watch
from daskholdout._ledger.database import now
from daskholdout._mechanisms.lecture import LectureRule
from daskholdout._mechanisms.oracle import Oracle, as_mean
from daskholdout._mechanisms.plans import GuessSums, Rule, digest
from daskholdout._mechanisms.reusable.plan import ReusableRule
from daskholdout._mechanisms.settings import LectureHoldout, MedianOracle, MultiplicativeWeights, NetMechanism
from daskholdout._models.formats.external import External
from daskholdout._query.measures import Mean, Measure, models_of
from daskholdout._query.requests import Cells, Extent, Groups, Results
from daskholdout._query.singles import Float32Rewriter
from daskholdout._query.typecheck import Types
from daskholdout._study.predictions import Predictions
from daskholdout._study.state import State
from daskholdout.errors import DataChanged, EngineError, UsageError

if TYPE_CHECKING:
    from distributed import Client

    from daskholdout._arrays import Floats, Ints
    from daskholdout._engine.domains import Points
    from daskholdout._engine.engine import Engine
    from daskholdout._mechanisms.private import ReleasePlan, Synthetic

ERROR_LOG = "errors.log"
_MOST_PROFILED = 1000
_GRACE = 2  # a scan of the holdout gets this many times the time limit, since a timeout there is priced
# The holdout's sums leave this module only inside an accountant.
NewAccountant = Callable[[Account, BandAccount], Accountant]


class Scanner:
    def __init__(self, state: State, client: Client | None) -> None:
        self._state, self._client = state, client
        self._engine: Engine | None = None
        self._watches: list[Watch] = []
        self._cached_from: Hashable = None
        self._begun_on: tuple[Hashable, ...] = ()
        self._profiled: dict[Hashable, tuple[Any, ...]] = {}
        self._histograms: dict[str, Ints] = {}
        self._seconds_to_guess = 0.0
        self.types = Types(state.schema)
        self.predictions = Predictions(state, self._running)
        # Cached, since a check on a domain needs the same values to guess, to sum the holdout and to learn.
        self.cell_values = lru_cache(maxsize=1)(lambda mean: next(self.points.values([mean])))

    def close(self) -> None:
        if self._engine:
            self._engine.close()
        self.predictions.close()
        self._engine = self._cached_from = None

    def begin(self) -> None:
        """Start on new work: check the files, and forget the last batch's expressions and models."""
        self._begun_on = self.check_files()
        self.types = Types(self._state.schema)

    def check_files(self) -> tuple[Hashable, ...]:
        self._watches += map(Watch, self._state.manifests[len(self._watches) :])
        return tuple(watch.check() for watch in self._watches)

    def compute(self, requests: Iterable[Any], splits: Sequence[str]) -> Results:
        # A private study's queries see the domain's types, but its files are read as they are stored.
        types = Types(self._state.stored_schema) if self._state.settings.domain else self.types
        with self._running() as engine:
            return engine.compute(requests, splits, types)

    @property
    def sizes(self) -> dict[str, int]:
        return self._state.sizes

    def guess_sums(self, measures: Iterable[Measure], as_refitted: bool = False) -> GuessSums:
        """Sum the measures on the guessing split, where a refitted model gives its earlier fit's outputs."""
        if self._state.settings.domain or not measures:
            return {}
        started = time.monotonic()
        split = "refit" if as_refitted else self._state.settings.guesses_from
        with self._running() as engine:
            [sums] = engine.on_each(measures, [split], self.types)
        self._seconds_to_guess = time.monotonic() - started
        return sums

    def require_time(self) -> None:
        """Refuse a batch whose scan of the holdout would be too slow, while that is still free."""
        if _interruption.current.get().seconds < math.inf and not self._state.settings.domain:
            ratio = self.sizes["holdout"] / self.sizes[self._state.settings.guesses_from]
            _interruption.check(seconds_needed=ratio * self._seconds_to_guess)

    @contextmanager
    def within_time(self) -> Iterator[None]:
        try:
            yield
        except _interruption.TimedOut:
            raise _interruption.current.get().refusal() from None

    def holdout(self, measures: Sequence[Measure]) -> NewAccountant:
        """Sum the measures on the holdout, for the accountant alone, by the same scans whatever it holds.

        A timeout or a model's failure tells something about it, so the batch must pay. Such a fault is
        raised only when the accountant looks.
        """
        if self._state.settings.domain:
            # It is the same scan whatever was asked, so it has no time limit.
            with _interruption.restarted(math.inf):
                self.histogram("holdout")
            return _accountant_of(_OnDemand(self._on_domain))
        faults: dict[Measure, Exception] = {}
        with _interruption.restarted(_GRACE):
            external = [model for model in self.types.models.values() if isinstance(model.core, External)]
            if external and (failed := self.predictions.score_holdout(models_of(measures))):
                fits = [(measure, model.final) for measure in measures for model in models_of([measure])]
                faults = {measure: failed[fit] for measure, fit in fits if fit in failed}
            with self._running() as engine:
                try:
                    sound = [one for one in measures if one not in faults] if faults else measures
                    [found] = engine.on_each(sound, ["holdout"], self.types)
                except _interruption.TimedOut as error:
                    faults = dict.fromkeys(measures, error)

        def on_holdout(measure: Measure) -> AnySums:
            if measure in faults:
                raise faults[measure]
            sums: AnySums = found[measure]
            return sums

        return _accountant_of(_OnDemand(on_holdout) if faults else found)

    def make_believe(self, guessed: GuessSums) -> NewAccountant:
        """As `holdout`, on one that agrees exactly with every guess."""
        n = self.sizes["holdout"]
        if isinstance(rule := self.rule, Oracle):
            return _accountant_of(_OnDemand(lambda measure: _scaled(rule.guessed(measure), n)))
        factor = n / self.sizes[self._state.settings.guesses_from]
        return _accountant_of(_OnDemand(lambda measure: _scaled(guessed[measure], factor)))

    def for_audit(
        self, chunks: Iterable[list[Measure]], account: Account, band_account: BandAccount
    ) -> Accountant:
        """An accountant that takes a measure's index in place of the measure, so models can be freed."""
        sums: list[AnySums] = []
        for chunk in chunks:
            self.begin()
            if self._state.settings.domain:
                sums += map(self._on_domain, chunk)
            else:
                found = self.compute(dict.fromkeys(chunk), ["holdout"])
                sums += [found[measure][0] for measure in chunk]
        return _accountant_of(dict(enumerate(sums)))(account, band_account)

    def _on_domain(self, measure: Measure) -> Sums:
        # Sum the values' high and low 15 bits apart, since past 2^33 rows one int64 sum would overflow.
        counts, values = self.histogram("holdout"), self.cell_values(as_mean(measure))
        total = (int(counts @ (values >> 15)) << 15) + int(counts @ (values & 0x7FFF))
        return Sums(self._state.settings.sizes["holdout"], total, 0)

    def check_on_domain(self, mean: Mean) -> None:
        self.points.check(mean)

    def train_histogram(self) -> Ints:
        return self.histogram("train")

    def profile(self, requests: Iterable[Any], splits: Sequence[str]) -> Results:
        """As `compute`, keeping ranges and groups for `recall`, since batch after batch asks for them."""
        if self._state.settings.domain:
            # The cells are public, and no row lies outside them.
            extents = {one: (self.points.extent(one.value),) for one in requests if isinstance(one, Extent)}
            others = [one for one in requests if one not in extents]
            return extents | (self.compute(others, ["train"]) if others else {})
        if len(self._profiled) > _MOST_PROFILED:
            self._profiled.clear()
        results = self.compute(requests, splits)
        kept = [request for request in results if isinstance(request, Extent | Groups)]
        self._profiled |= {(digest(request.text), *splits): results[request] for request in kept}
        return results

    def recall(self, request: Any, splits: Sequence[str]) -> tuple[Any, ...] | None:
        is_kept = isinstance(request, Extent | Groups)
        return self._profiled.get((digest(request.text), *splits)) if is_kept else None

    def release(self, plan: ReleasePlan) -> Synthetic:
        from daskholdout._engine.domains import release

        histogram = self.histogram("holdout")
        with self._running() as engine:
            return release(engine.scheduler, plan, histogram)

    def histogram(self, split: str) -> Ints:
        if split not in self._histograms:
            domain = self._state.settings.domain
            assert domain
            narrow = self._state.float32_columns if self._state.settings.rounds_edges else ()
            cells = Cells(Float32Rewriter(self.types, narrow).rewritten(domain.cell), domain.size)
            [[self._histograms[split]]] = self.compute([cells], [split]).values()
        return self._histograms[split]

    @cached_property
    def points(self) -> Points:
        from daskholdout._engine.domains import Points

        assert self._state.settings.domain
        return Points(self._state.settings.domain, self._state.schema)

    @cached_property
    def rule(self) -> Rule:
        settings, ledger = self._state.settings, self._state.ledger
        match mechanism := settings.mechanism:
            case MedianOracle() | MultiplicativeWeights():
                return Oracle(mechanism, settings.sizes["holdout"], self, ledger)
            case LectureHoldout():
                return LectureRule(settings, ledger)
            case NetMechanism():
                raise UsageError(
                    "A private study checks no guesses. Pass the queries to `release`, with an epsilon."
                )
        return ReusableRule(settings, self, ledger)

    @contextmanager
    def _running(self) -> Iterator[Engine]:
        # Dask and Numba take a second to import, which `status` and repeats can do without.
        from daskholdout._engine.engine import Engine
        from daskholdout._engine.tasks import Failure

        before = self._begun_on
        self._engine = self._engine or Engine(
            self._state.manifest,
            self._state.unit,
            self._client,
            self.predictions.find,
            self._state.settings.guesses_from,
            bytes.fromhex(self._state.settings.secret),
        )
        if before != self._cached_from:
            self._engine.reset(self._state.attachments)
            self._cached_from = before
        try:
            yield self._engine
        except _interruption.TimedOut:
            raise _interruption.current.get().refusal() from None
        except Failure as failure:
            self.check_files()
            raise self.opaque("The scan failed, and nothing was spent.", failure) from None
        # Columns may have been attached since.
        if self.check_files()[: len(before)] != before:
            raise DataChanged("A file of the study was touched while it was being read. Ask again.")

    def opaque(self, what_happened: str, failure: Exception) -> EngineError:
        incident = secrets.token_hex(4)
        with suppress(OSError), (self._state.folder / ERROR_LOG).open("a") as log:
            log.write(f"{now()} {incident}\n{failure}\n\n")
        return EngineError(
            f"{what_happened} The custodian can look up {incident} in the study's {ERROR_LOG}."
        )


class _OnDemand(dict[Measure, AnySums]):
    """Sums that are worked out each time that the accountant looks."""

    def __init__(self, work_out: Callable[[Measure], AnySums]) -> None:
        self._work_out = work_out

    def __missing__(self, measure: Measure) -> AnySums:
        return self._work_out(measure)


def _accountant_of(sums: Mapping[Any, AnySums]) -> NewAccountant:
    return partial(Accountant, HoldoutSums(sums))


def _scaled(sums: AnySums, factor: float) -> AnySums:
    """Sums with the same means, over so many times the units."""
    if isinstance(sums, RankSums):
        positives, negatives = (side._replace(size=math.ceil(side.size * factor)) for side in sums[1:3])
        return sums._replace(positives=positives, negatives=negatives)
    if isinstance(sums, GroupSums):
        return sums._replace(table=_scaled_table(sums.table, factor))
    size, total, squares = map(round, _scaled_table(np.array(sums[:3], np.float64), factor).tolist())
    return Sums(size, total, squares, sums.moved)


def _scaled_table(table: Floats, factor: float) -> Floats:
    size, total, squares = table
    new_size = np.maximum(size > 0, np.rint(size * factor))
    growth = new_size / np.maximum(1, size)
    # A difference of two counts is 0, U / 2 or U on each row. The sign test needs whole numbers of each.
    ties = 4 * (total - squares) / U
    wins = total / U - ties / 2
    is_signed = (ties > 0) & (ties % 1 == 0) & (wins % 1 == 0)
    losses = np.rint((size - ties - wins) * growth)
    wins = np.minimum(np.rint(wins * growth), new_size - losses)
    ties = new_size - wins - losses
    signed = U * (wins + ties / 2), U * (wins + ties / 4)
    return np.array([new_size, *np.where(is_signed, signed, table[1:] * growth)])
