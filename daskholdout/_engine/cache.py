"""Keeps loaded columns on the workers, as futures that Dask recomputes if a worker is lost."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from distributed import Client, Future

from daskholdout._data.predictions import Kept
from daskholdout._engine import tasks
from daskholdout._engine.columns import Input
from daskholdout._engine.predictions import KeptScorer, Scorer, outputs_of
from daskholdout._engine.shards import Shard
from daskholdout._query.models.model import Model
from daskholdout._query.typecheck import Types

# Columns load together, to open each file once, but in bundles small enough to move or drop.
_BUNDLE_BYTES = 64 << 20


@dataclass(eq=False)
class _Bundle:
    shard: Shard
    inputs: Sequence[Input]
    future: Future[Any]
    nbytes: int
    last_scan: int


def _most_bytes(shard: Shard, inputs: Sequence[Input]) -> int:
    return shard.rows * sum(source.row_bytes for source in inputs)


class ColumnCache:
    def __init__(self, client: Client, capacity: int) -> None:
        self._client, self._capacity = client, capacity
        self._held: dict[tuple[Shard, Input], _Bundle] = {}
        self._scan = 0

    def futures(
        self, shards: Sequence[Shard], inputs: Sequence[Input], models: Models
    ) -> list[list[Future[Any]] | None]:
        """For each shard, the futures that hold these columns, or None if they do not fit.

        Only columns that this scan does not need are dropped to make room. So a table larger than
        memory keeps its first shards cached, instead of each shard pushing out the one before.
        """
        self._scan += 1
        inputs = [source for source in inputs if source.output is None] + models.outputs()
        missing = []
        for shard in shards:
            missing.append([source for source in inputs if (shard, source) not in self._held])
            for source in inputs:
                if bundle := self._held.get((shard, source)):
                    bundle.last_scan = self._scan
        wanted = [_most_bytes(shard, absent) for shard, absent in zip(shards, missing, strict=True)]
        room = self._make_room(sum(wanted)) if any(wanted) else 0
        found: list[list[Future[Any]] | None] = []
        for shard, absent, nbytes in zip(shards, missing, wanted, strict=True):
            if absent and nbytes > room:
                found.append(None)
                continue
            room -= nbytes
            self._load(shard, absent, models)
            found.append([bundle.future for bundle in {self._held[shard, source] for source in inputs}])
        return found

    def clear(self) -> None:
        self._held.clear()

    def drop_predictions(self) -> None:
        """Dask keeps a model for as long as it might have to compute its predictions again."""
        self._held = {place: bundle for place, bundle in self._held.items() if place[1].output is None}

    def _load(self, shard: Shard, inputs: Sequence[Input], models: Models) -> None:
        stored = [source for source in inputs if source.output is None]
        step = max(1, _BUNDLE_BYTES // (8 * shard.rows))
        for start in range(0, len(stored), step):
            self._submit(shard, stored[start : start + step])
        for digest in [source.name for source in inputs if source.output == 0]:
            self._submit(shard, outputs_of(models.used[digest]), models.scorer(digest, shard))

    def _submit(self, shard: Shard, inputs: Sequence[Input], *scorers: object) -> None:
        future = self._client.submit(tasks.load, shard, inputs, *scorers, key=f"load-{uuid4().hex}")
        bundle = _Bundle(shard, inputs, future, _most_bytes(shard, inputs), self._scan)
        self._held.update(((shard, source), bundle) for source in inputs)

    def _make_room(self, wanted: int) -> int:
        bundles = sorted(set(self._held.values()), key=lambda bundle: bundle.last_scan)
        if bundles:
            sizes = self._client.nbytes(summary=False)
            for bundle in bundles:
                bundle.nbytes = sizes.get(bundle.future.key) or bundle.nbytes
        room = self._capacity - sum(bundle.nbytes for bundle in bundles)
        for bundle in bundles:
            if room >= wanted or bundle.last_scan == self._scan:
                break
            room += bundle.nbytes
            for source in bundle.inputs:
                del self._held[bundle.shard, source]
        return room


class Models:
    """The models of one plan. Each is sent to the cluster once, and only if some shard needs scoring."""

    def __init__(
        self, client: Client, used: Mapping[str, Model], types: Types, kept: Mapping[tuple[str, str], Kept]
    ) -> None:
        self._client, self.used, self._types, self._kept = client, used, types, kept
        self._is_folder_shared: bool | None = None
        self._sent: dict[str, Future[Any]] = {}

    def outputs(self) -> list[Input]:
        return [source for model in self.used.values() for source in outputs_of(model)]

    def scorer(self, digest: str, shard: Shard) -> Future[Any] | KeptScorer:
        if not (kept := self._kept.get((digest, shard.split))):
            return self._sent_once(digest)
        if self._is_folder_shared is None:
            self._is_folder_shared = all(self._client.run(os.access, kept.path, os.R_OK).values())
        scorer = KeptScorer(self.used[digest], kept)
        if not self._is_folder_shared:
            scorer.carry(shard.start, sum(piece.rows for piece in shard.pieces))
        return scorer

    def _sent_once(self, digest: str) -> Future[Any]:
        if digest not in self._sent:
            scorer = Scorer(self.used[digest], self._types)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                self._sent[digest] = self._client.submit(tasks.hold, scorer, key=f"model-{uuid4().hex}")
        return self._sent[digest]
