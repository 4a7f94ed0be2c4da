"""Runs reductions over the shards of the splits."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any

from daskholdout import _interruption
from daskholdout._data.manifest import Manifest
from daskholdout._data.units import Key
from daskholdout._engine import rankings, tasks, weighted_ranks
from daskholdout._engine.buckets import Units
from daskholdout._engine.dispatch import Dispatcher
from daskholdout._engine.graphs import Scheduler, Threads
from daskholdout._engine.profiling import Distributions, Extents, GroupKeys
from daskholdout._engine.program import Program
from daskholdout._engine.scorers import AnyScorer, KeptScorer, Scorer
from daskholdout._engine.shards import Shard
from daskholdout._engine.summation import CellCounts, Summation
from daskholdout._engine.tasks import Reduction
from daskholdout._models.formats.external import External
from daskholdout._models.formats.model import Model
from daskholdout._models.kept import Kept
from daskholdout._query.measures import Mean
from daskholdout._query.nodes import deriving
from daskholdout._query.requests import Cells, Distribution, Extent, Groups, Results
from daskholdout._query.typecheck import Types
from daskholdout.errors import EngineError

if TYPE_CHECKING:
    from distributed import Client

# A fixed sample of train, or of validation if there is no train. Its rows are never gathered into units.
SAMPLE = "sample"
# The guessing split once more, where a refitted model gives its final fit's outputs, as it does elsewhere.
REFIT = "refit"

# For each kind of request, its reduction and how many fill one program.
_REDUCTIONS: dict[type, tuple[Callable[[Any, Types, bool], Reduction], int]] = {
    Mean: (Summation, 20_000),
    rankings.Tally: (Summation, 500),
    rankings.Placements: (Summation, 500),
    rankings.Weights: (weighted_ranks.WeightedRanks, 10),
    Extent: (Extents, 500),
    Groups: (GroupKeys, 50),
    Distribution: (Distributions, 20),
    Cells: (CellCounts, 1),
}


class Engine:
    def __init__(
        self,
        manifest: Manifest,
        unit: Key | None,
        client: Client | None,
        find_kept: Callable[[Model, Shard], Kept] | None = None,
        guesses_from: str = "train",
        secret: bytes = b"",
    ) -> None:
        """`find_kept` gives an external model's predictions for a split.

        On the split `guesses_from`, a refitted model gives its earlier fit's outputs. `secret` is the key of
        the units' coins.
        """
        self._manifest, self._unit, self._find_kept = manifest, unit, find_kept
        self._guesses_from, self._secret = guesses_from, secret
        self._compiled: list[tuple[Types, list[Any], list[tuple[list[Any], Reduction]]]] = []
        self.scheduler = _scheduler(client)
        self.reset([])

    def close(self) -> None:
        self.reset([])

    def reset(self, attachments: Sequence[Manifest]) -> None:
        """Drop all cached columns, and read these attachments from now on."""
        self._attachments = attachments
        self.splits = {name: Shard.whole(name, self._manifest, attachments) for name in self._manifest.splits}
        if self._guesses_from in self.splits:
            self.splits[REFIT] = replace(self.splits[self._guesses_from], split=REFIT)
        units = Units(self._unit, frozenset(self.splits), self._secret) if self._unit else None
        if own_rows := self.splits.get("train") or self.splits.get("validation"):
            self.splits[SAMPLE] = own_rows.sample(SAMPLE)
        self._dispatcher = Dispatcher(self.scheduler, self.splits, units)
        self._natives: dict[tuple[Model, Model], Scorer] = {}

    def compute(self, requests: Iterable[Any], splits: Sequence[str], types: Types) -> Results:
        """Each request's result on each of the splits. Raises `Failure` if a scan fails."""
        found = self.on_each(requests := list(requests), splits, types)
        return {request: tuple([results[request] for results in found]) for request in requests}

    @deriving()
    def on_each(
        self, requests: Iterable[Any], splits: Sequence[str], types: Types
    ) -> list[Mapping[Any, Any]]:
        """As `compute`, with a mapping for each split."""
        return rankings.compute(list(requests), splits, partial(self._scan, types=types))

    def _scan(self, requests: list[Any], splits: Sequence[str], types: Types) -> list[Mapping[Any, Any]]:
        found: list[list[Any]] = [[] for _ in splits]
        for batch, reduction in self._reductions(requests, types):
            for parts, whole in zip(found, self._run(reduction, splits, types), strict=True):
                results = reduction.finish(whole)
                parts.append(
                    results if isinstance(results, Mapping) else dict(zip(batch, results, strict=True))
                )
        return [parts[0] if len(parts) == 1 else ChainMap(*parts) for parts in found]

    def _reductions(self, requests: list[Any], types: Types) -> list[tuple[list[Any], Reduction]]:
        """The holdout is scanned for what the guessing split just was, so the latest programs are kept."""
        for earlier_types, earlier_requests, made in self._compiled:
            if earlier_types is types and earlier_requests == requests:
                return made
        batches: dict[Any, list[list[Any]]] = {}
        filled: dict[Any, float] = {}
        for kind, alike in groupby(requests, type):
            make, most = _REDUCTIONS[kind]
            while run := list(islice(alike, most)):
                filled[make] = filled.get(make, 1) + len(run) / most
                if filled[make] > 1:
                    batches.setdefault(make, []).append([])
                    filled[make] = len(run) / most
                batches[make][-1] += run
        made = [(each, make(each, types, bool(self._unit))) for make in batches for each in batches[make]]
        self._compiled = [*self._compiled[-1:], (types, requests, made)]
        return made

    def _run(self, reduction: Reduction, splits: Sequence[str], types: Types) -> list[Any]:
        """The reduction's merged result on each split, from one graph. It may be run again on others."""
        scorers = {split: self._scorers(reduction.program, split, types) for split in splits}
        try:
            whole = self._dispatcher.scan(reduction, scorers)
            return [whole[split] for split in splits]
        except (EngineError, _interruption.TimedOut):
            raise
        except Exception as error:
            failure = tasks.Failure.of(error)
        self.reset(self._attachments)
        raise failure

    def _scorers(self, program: Program, split: str, types: Types) -> list[AnyScorer]:
        digests = dict.fromkeys(source.name for source in program.columns if source.output is not None)
        # A batch scans several times with the same models, and those of earlier batches can be freed.
        self._natives = {key: each for key, each in self._natives.items() if key[0].digest in types.models}
        scorers: list[AnyScorer] = []
        for model in map(types.models.__getitem__, digests):
            fit = model.refit_of if model.refit_of and split == self._guesses_from else model.final
            if self._find_kept and isinstance(fit.core, External):
                scorers.append(KeptScorer(model, self._find_kept(fit, self.splits[split])))
                continue
            if (model, fit) not in self._natives:
                self._natives[model, fit] = Scorer(fit, types, model)
            scorers.append(self._natives[model, fit])
        return scorers


def _scheduler(client: Client | None) -> Scheduler:
    if client is None:
        return Threads()
    from daskholdout._engine.cluster import Cluster

    return Cluster(client)
