"""Run as a module, it compiles all of the engine into Numba's cache. The Docker image does so."""

import numpy as np

from daskholdout._engine.columns import Column, padded
from daskholdout._engine.kernel import bitmaps, interpreter, registers, routines
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._models.formats import forest
from daskholdout._models.formats.cores import Dense
from daskholdout._models.formats.head import Head
from daskholdout._models.formats.model import Model
from daskholdout._models.scoring import score
from daskholdout._query.nodes import column


def main() -> None:
    program = np.array([[oc.SKIP, oc.NONE, oc.NONE, oc.NONE, 0, 0]])
    interpreter.run([interpreter.Work.of(program, 0, 1)], registers.layout(program), np.zeros(1, np.int64))
    routines.addresses(np.arange(oc.SKIP))
    bitmaps.list_rows(np.zeros(1, np.int64), np.zeros(1, np.int64))
    floats = Column(padded(0, np.float64), False)
    floats.codes(), floats.codes()
    line = Dense(np.ones(2, np.int32), np.ones(1), np.zeros(1))
    for core in (forest.assemble([forest.leaf([0.0])], [0.0]), line):
        score(Model("sample", (column("x"),), core, Head(), np.ones(1, np.uint8)), np.zeros((1, 2)))


if __name__ == "__main__":
    main()
