"""A model's outputs are columns like any other: computed once for a shard, then cached."""

from collections.abc import Mapping

import numpy as np

from daskholdout._engine.columns import Column, Input, padded
from daskholdout._engine.lowering.core import Lowering
from daskholdout._engine.plan import BoundPlan
from daskholdout._engine.scoring import score
from daskholdout._query.dtypes import FLOAT
from daskholdout._query.models.model import Model
from daskholdout._query.models.spellings import features_for
from daskholdout._query.typecheck import Types


def outputs_of(model: Model) -> list[Input]:
    return [Input(model.digest, FLOAT, output=output) for output in range(model.outputs)]


class Scorer:
    """A model, with the plan that computes its features."""

    def __init__(self, model: Model, types: Types) -> None:
        lowering = Lowering(types)
        for feature in features_for(model, types.schema):
            lowering.assembler.emit(lowering.value(feature, FLOAT))
        self.model, self.plan = model, lowering.assembler.finish()

    def score(self, columns: Mapping[Input, Column], rows: int) -> dict[Input, Column]:
        outputs, done = {source: padded(rows, np.float64) for source in outputs_of(self.model)}, 0
        for features in BoundPlan(self.plan, columns, rows).rows():
            for values, scores in zip(
                outputs.values(), score(self.model, features.view(np.float64)), strict=True
            ):
                values[done : done + len(scores)] = scores
            done += features.shape[1]
        return {source: Column(values, True) for source, values in outputs.items()}
