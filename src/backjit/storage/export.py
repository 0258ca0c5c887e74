"""A model as an ONNX graph, from raw rows to answers.

Rows are centred in float64, as in the kernels. Nets then run in float32: runtimes have no more for some layers.
"""

import os
from typing import Any

import numpy as np

from backjit.layers import (
    Activation,
    BatchNorm,
    Convolution,
    Dense,
    Flatten,
    LayerNorm,
    Pooling,
    Reshape,
    nonlinearity_of,
)
from backjit.learners.base import Learner
from backjit.learners.network import NetworkLearner
from backjit.model import Model
from backjit.storage.files import write_atomically
from backjit.storage.graphs import MATH, Node, graph_input, serialise, side_by_side, where
from backjit.tables import encoding
from backjit.tables.cells import spellings_of
from backjit.tables.ensemble import Ensemble
from backjit.tables.schema import CYCLES, Schema
from backjit.windows import Shape

OUTPUTS = ("prediction", "scores", "probabilities")
OPERATORS = {"identity": "Identity", "relu": "Relu", "leaky_relu": "LeakyRelu", "sigmoid": "Sigmoid", "tanh": "Tanh"}
"""The activations that runtimes fuse. The others are written out from their formulas."""
FARTHEST_CENTRE = 100
"""Float32 is too coarse for a column whose centre is more deviations than this from zero."""


def export(model: Model, path: str | os.PathLike[str], dtype: np.dtype[Any] | None) -> None:
    learner = model._learner
    if isinstance(model, Ensemble):
        scores = _ensemble_scores(model, dtype)
    else:
        scaler = learner.memory.scaler
        dtype = dtype or _input_dtype(learner, *([(scaler.centres, scaler.factors)] if scaler else []))
        shape = learner.pictures[0] if learner.pictures and learner.pictures[0] else (learner.width,)
        scores = _scores(learner, graph_input("X", dtype, *shape).reshape(learner.width))
    write_atomically(path, serialise(_outputs(learner, scores)))


def _input_dtype(learner: Learner, *scalings: tuple[Any, Any]) -> np.dtype[Any]:
    """Each scaling is some centres and their factors."""
    for centres, factors in scalings:
        if (np.abs(centres * factors) > FARTHEST_CENTRE).any() or (
            (factors > 1e30) | (factors < 1e-30) & (factors > 0)
        ).any():
            return np.dtype(np.float64)
    return learner.dtype


def _scores(learner: Learner, rows: Any) -> Any:
    if not isinstance(learner, NetworkLearner):
        [(W, b)] = learner.weights()
        return rows.cast(np.float64) @ W + b
    if (scaler := learner.memory.scaler) is not None:
        rows = (rows.cast(np.float64) - scaler.centres) * scaler.factors
    network = learner.engine.network
    weights = iter(learner.weights())
    values = rows.cast(np.float32).reshape(*network.outlines[0])
    for layer, before, after in zip(network.layers, network.outlines, network.outlines[1:], strict=False):
        if isinstance(layer, Dense):
            W, b = next(weights)
            values = _activate(layer.activation, values @ W + b)
        elif isinstance(layer, Convolution):
            values = _activate(layer.activation, _slide(layer, values, before, after, next(weights)))
        elif isinstance(layer, Pooling):
            values = _slide(layer, values, before, after, ())
        elif isinstance(layer, BatchNorm):
            scale, shift, mean, variance = next(weights)
            values = (values - mean) * (scale / np.sqrt(variance.astype(float) + layer.eps)) + shift
        elif isinstance(layer, LayerNorm):
            values = values.then("LayerNormalization", *next(weights), epsilon=float(layer.eps))
        elif isinstance(layer, Activation):
            values = _activate(layer.name, values)
        elif isinstance(layer, Reshape | Flatten):
            values = values.reshape(*after)
    return values


def _activate(activation: Any, values: Node) -> Any:
    if operator := OPERATORS.get(activation or "identity"):
        return values.then(operator)
    result = nonlinearity_of(activation).formula(MATH, values)[0]
    return result if isinstance(result, Node) else values * 0.0 + result  # type: ignore[operator]


def _slide(layer: Convolution | Pooling, values: Node, before: Shape, after: Shape, weights: tuple[Any, ...]) -> Any:
    """ONNX puts the channels first. Runtimes cancel the transposes between such layers."""
    window = layer.window(before)
    images = values.reshape(window.height, window.width, window.channels).then("Transpose", perm=[0, 3, 1, 2])
    sizes = {"kernel_shape": [window.rows, window.columns], "strides": [window.down, window.across]}
    if isinstance(layer, Pooling):
        images = images.then("AveragePool" if layer.averages else "MaxPool", **sizes)
    else:
        filters = weights[0].reshape(window.rows, window.columns, window.channels, -1).transpose(3, 2, 0, 1)
        bottom = (window.out_height - 1) * window.down + window.rows - window.height - window.top
        right = (window.out_width - 1) * window.across + window.columns - window.width - window.left
        pads = [window.top, window.left, max(0, bottom), max(0, right)]
        images = images.then("Conv", filters, weights[1], pads=pads, **sizes)
    return images.then("Transpose", perm=[0, 2, 3, 1]).reshape(*after)


def _ensemble_scores(model: Ensemble, dtype: np.dtype[Any] | None) -> Any:
    features = model._features
    learner = model._learner
    numbers = None
    schema = features.schema
    encoder = features.encoder
    trend = features.trend
    if schema is None or encoder is None:
        rows = graph_input("X", dtype or learner.dtype, features.inputs)
        rows = where(rows.then("IsNaN", dtype=np.bool_), 0.0, rows)
    else:
        scaling = encoder.numbers[encoding.CENTRE], encoder.numbers[encoding.FACTOR]
        ramps = encoder.ramps[encoding.START], encoder.ramps[encoding.SLOPE] / 10  # each is a small part of its number
        numbers, flags = _read(schema, dtype or _input_dtype(learner, scaling, ramps))
        rows = side_by_side([part.cast(np.float32) for part in (*_encode(encoder, numbers), *flags)])
    first, *others = (_scores(member._learner, rows) for member in model._members)
    scores = sum(others, first) / len(model._members)
    if trend is None:
        return scores
    scores = scores.cast(np.float64) * trend.sizes + trend.means
    if numbers is None:
        return scores
    centred = where(numbers.then("IsNaN", dtype=np.bool_), 0.0, numbers - trend.centres)
    return scores + centred.then("Max", trend.reach[0]).then("Min", trend.reach[1]) @ trend.slopes


def _read(schema: Schema, dtype: np.dtype[Any]) -> tuple[Any, list[Any]]:
    """As `Schema.read`: the numbers, if there are any, and then each categorical column's flags."""
    if all(column.kind in ("number", None) for column in schema.columns):
        used = [place for place, column in enumerate(schema.columns) if column.kind]
        return graph_input("X", dtype, len(schema.columns)).columns(used).cast(np.float64), []
    numbers = []
    flags = []
    taken = {"", *OUTPUTS}
    for column in schema.columns:
        name = str(column.name)
        while name in taken or name.startswith("/"):
            name = f"_{name}"
        taken.add(name)
        if column.categories:
            known = {text or "": column.code_of(text) for each in column.categories for text in spellings_of(each)}
            table = {"keys_strings": [*known], "values_int64s": [*known.values()]}
            codes = graph_input(name, object).then("LabelEncoder", dtype=np.int64, domain="ai.onnx.ml", **table)
            flags.append(codes.reshape(1).then("Equal", np.arange(len(column.categories)), dtype=np.bool_))
        elif column.numbers:
            numbers.append(
                value := graph_input(name, np.float64 if column.kind == "date" else dtype).reshape(1).cast(np.float64)
            )
            for unit, period in CYCLES if column.kind == "date" else ():
                count = (value / unit).then("Floor")
                numbers.append(count - (count / period).then("Floor") * period)
    return side_by_side(numbers) if numbers else None, flags


def _encode(encoder: encoding.Encoder, numbers: Any) -> list[Any]:
    """As `Encoder.encode`."""
    if numbers is None:
        return []
    stats = encoder.numbers
    ramps = encoder.ramps
    missing = numbers.then("IsNaN", dtype=np.bool_)
    values = (
        where(missing, stats[encoding.FILL], numbers).then("Max", stats[encoding.LOW]).then("Min", stats[encoding.HIGH])
    )
    scaled = (values - stats[encoding.CENTRE]) * stats[encoding.FACTOR]
    parts = [scaled / MATH.sqrt(1.0 + encoder.softness * scaled * scaled) - stats[encoding.MEAN]]
    if ramps.size:
        rises = values.columns(np.arange(stats.shape[1]).repeat(encoder.ramp_counts)) - ramps[encoding.START]
        parts.append(
            (rises * ramps[encoding.SLOPE]).then("Clip", 0.0, encoding.RAMP_HEIGHT) - ramps[encoding.RAMP_MEAN]
        )
    return parts + ([missing.columns(encoder.gaps)] if len(encoder.gaps) else [])


def _outputs(learner: Learner, scores: Any) -> dict[str, tuple[Node, Shape]]:
    """They have the shapes and meanings of `predict`, `decision_function` and `predict_proba`."""
    meaning = learner.memory.meaning
    lone = meaning.outputs == 1
    shape = (meaning.outputs,) * (meaning.outputs > 1)
    shown = scores.reshape(*shape)
    if meaning.classes is None:
        prediction = MATH.exp(shown) if meaning.link == "exp" else shown, shape
    elif meaning.task == "multilabel":
        prediction = (shown >= learner.threshold).cast(meaning.indicator), shape
    else:
        places = (shown >= learner.threshold).cast(np.int64) if lone else scores.then("ArgMax", axis=1, keepdims=0)
        prediction = Node("Gather", meaning.classes.dtype, (meaning.classes, places)), ()
    outputs = {"prediction": prediction, "scores": (shown, shape)}
    if meaning.link in ("softmax", "sigmoid"):
        both = side_by_side([-scores, scores]) if lone else scores
        outputs["probabilities"] = both.then(meaning.link.title()), (max(2, meaning.outputs),)
    return outputs
