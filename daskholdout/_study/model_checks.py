"""Checks each model that was imported in this process on a sample of the analyst's own rows."""

import warnings
from collections.abc import Collection, Iterable
from functools import partial

import numpy as np
import pyarrow as pa

from daskholdout._data import reading
from daskholdout._query.models.model import Model
from daskholdout._query.models.original import original_of
from daskholdout._study.state import State
from daskholdout.errors import HoldoutWarning

# The holdout is not among them, so neither a refusal nor a warning can tell anything of it.
_SPLITS = ("train", "validation")
_ROWS, _PIECES, _CELLS_READ = 400, 4, 2_000_000


class ModelChecks:
    """One study's record of the models that have passed."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._passed: dict[tuple[str, int], list[str]] = {}
        self._warned: set[str] = set()

    def check(self, models: Iterable[Model]) -> list[str]:
        """Refuse a model that differs from its library, and return the warnings about the others.

        The models must have passed the type check.
        """
        found = []
        for model in models:
            if original := original_of(model):
                from daskholdout._agreement.on_splits import check_on_splits

                if (key := (model.digest, id(original.fitted))) not in self._passed:
                    self._passed[key] = check_on_splits(model, original, partial(sample, self._state))
                found += self._passed[key]
        return found

    def check_and_warn(self, models: Iterable[Model]) -> None:
        for text in self.check(models):
            if text not in self._warned:
                warnings.warn(text, HoldoutWarning, stacklevel=2)
                self._warned.add(text)


def sample(state: State, names: Collection[str]) -> dict[str, pa.Table]:
    """Rows spread over a few row groups of each of the analyst's splits. Attachments have the same."""
    manifests, tables = [state.manifest, *state.attachments], {}
    for split in _SPLITS:
        if split not in manifests[0].splits:
            continue
        places, parts = _spread(len(manifests[0].splits[split].pieces), _PIECES), []
        most = max(_CELLS_READ // (len(names) * len(places)), _ROWS)
        for place in places:
            columns: dict[str, pa.ChunkedArray] = {}
            for manifest in manifests:
                if wanted := {name: manifest.schema[name] for name in names if name in manifest.schema}:
                    head = next(reading.read([manifest.splits[split].pieces[place]], wanted, most))
                    head = head.take(_spread(len(head), _ROWS // len(places)))
                    columns |= dict(zip(head.column_names, head.columns, strict=True))
            parts.append(pa.table(columns))
        tables[split] = pa.concat_tables(parts, promote_options="permissive")
    return tables


def _spread(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most), dtype=int).tolist()
