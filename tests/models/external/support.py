"""What the tests of Python and ONNX models share."""

from pathlib import Path

import numpy as np
import pandas as pd
from onnx import TensorProto, helper, numpy_helper

NETWORK = Path(__file__).with_name("network.onnx")
NETWORK_COLUMNS = ["dep_delay", "distance", "hour", "month"]


def rows(seed, count=2000):
    rng = np.random.default_rng(seed)
    x = rng.random(count)
    return pd.DataFrame({"x": x, "z": rng.random(count), "y": x > rng.random(count)})


def with_secret(table, *places):
    """Only the holdout has an x above 1."""
    return table.assign(x=table.x.mask(table.index.isin(places), 31337.0))


def kept(study, expr, split="holdout"):
    """The study's stored output for each row, read without the product's help."""
    node = expr._node
    while node.op != "predict":
        node = node.args[0]
    [model] = node.models
    values = np.frombuffer(
        (study.folder / "predictions" / f"{model.digest}.{split}.float64").read_bytes()[:-32]
    )
    return values.reshape(-1, model.outputs)[:, node.value]


def tensor(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def graph(*nodes, inputs=None, outputs=None, **constants):
    """From the column x to the output `out`, unless told otherwise."""
    inputs, outputs = inputs or [tensor("x", [None, 1])], outputs or [tensor("out", [None, 1])]
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    made = helper.make_graph(nodes, "test", inputs, outputs, weights)
    return helper.make_model(made, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def node(op, inputs, outputs="out", **attributes):
    return helper.make_node(op, [name.strip("-") for name in inputs.split()], outputs.split(), **attributes)
