"""A model as a JSON file that a job can name. It holds expressions and arrays, never a pickle."""

import base64
import json
import os
from pathlib import Path
from typing import Any

from daskholdout._jobs.writing import write_whole
from daskholdout._models.importing import Columns
from daskholdout._models.onnx_models import Graph, is_onnx
from daskholdout._models.predict import Classes, predict, predict_proba
from daskholdout._query.decoding import decode, parse_json
from daskholdout._query.expr import Expr, as_node
from daskholdout._query.models.external import LOCAL_ONLY, Python
from daskholdout._query.models.packing import MAX_BYTES
from daskholdout._query.models.probabilities import Probabilities
from daskholdout._query.query import decode_models
from daskholdout.errors import QueryError, UsageError

VERSION = 1
OUTPUTS = ("prediction", "probability")
_MAX_FILE_BYTES = 2 * MAX_BYTES


def export(
    model: Any,
    path: str | os.PathLike[str],
    *,
    probability: Expr | None = None,
    columns: Columns = None,
    classes: Classes = None,
    via: str | None = None,
) -> None:
    """Write a fitted model, or an expression for a prediction, to a file for a job's `[models]`.

    Args:
        model: whatever `dh.predict` takes, or an expression.
        path: the file, which is replaced whole.
        probability: an expression for the probability. A fitted classifier brings its own.
        columns: as for `dh.predict`.
        classes: likewise.
        via: refused, since a file for a job holds no code.

    Examples:
        >>> dh.export(dh.col("score") > 0.5, "model.json", probability=dh.col("score"))
    """
    if via is not None:
        raise QueryError(LOCAL_ONLY)
    if not isinstance(path, str | os.PathLike):
        raise UsageError(
            "export takes the model first and then a path, as in dh.export(model, 'model.json')."
        )
    if isinstance(model, Probabilities):
        raise UsageError("Export the fitted model itself. Its probabilities come with it.")
    if not isinstance(probability, Expr | None):
        raise UsageError("probability must be an expression, such as dh.predict_proba(model).")
    if isinstance(model, Expr) and (columns is not None or classes is not None):
        raise UsageError("An expression names its own columns. Drop columns= and classes=.")
    prediction = as_node(
        model if isinstance(model, Expr) else predict(model, columns=columns, classes=classes)
    )
    if probability is None and is_onnx(model) and Graph(model, columns, classes).has_probabilities:
        probability = predict_proba(model, columns=columns, classes=classes)
    if probability is None and not isinstance(model, Expr) and prediction.models[0].outputs > 1:
        probability = Probabilities(prediction.models[0])
    data = {"daskholdout_model": VERSION, "prediction": json.loads(prediction.text)}
    models = set(prediction.models)
    if isinstance(probability, Probabilities):
        data["probabilities_of"] = probability._model.digest
        models.add(probability._model)
    elif probability is not None:
        data["probability"] = json.loads(as_node(probability).text)
        models.update(as_node(probability).models)
    if any(isinstance(each.core, Python) for each in models):
        raise QueryError(LOCAL_ONLY)
    data["models"] = {each.digest: base64.b64encode(each.to_bytes()).decode() for each in models}
    target = Path(path).expanduser()
    write_whole(target.parent, {target.name: json.dumps(data, sort_keys=True).encode()})


def read(path: Path) -> dict[str, Expr]:
    """The file's prediction, and its probability if it has one."""
    refusal = QueryError(f"{path} is not an exported model. Write one with dh.export(model, path).")
    try:
        data = parse_json(path.read_bytes()) if path.stat().st_size <= _MAX_FILE_BYTES else None
    except OSError as error:
        raise QueryError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except QueryError:
        raise refusal from None
    if not isinstance(data, dict) or not {"daskholdout_model", "prediction", "models"} <= data.keys():
        raise refusal
    if data["daskholdout_model"] != VERSION:
        raise QueryError(f"{path} was written by another release. Upgrade daskholdout, or export it again.")
    models = decode_models(data["models"])
    outputs = {name: Expr(decode(data[name], models.get)) for name in OUTPUTS if name in data}
    if "probabilities_of" in data:
        if not (classifier := models.get(str(data["probabilities_of"]))):
            raise refusal
        outputs["probability"] = Probabilities(classifier)
    return outputs
