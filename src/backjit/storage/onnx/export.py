"""A learner as an ONNX graph, from raw rows to predictions.

Rows are centred in float64, as in the kernels. Nets then run in their own dtype.
"""

from functools import singledispatch
from typing import Any

import numpy as np

from backjit.layers.base import Shape
from backjit.learning.learner import Learner
from backjit.learning.network_learner import NetworkLearner
from backjit.learning.perceptron_learner import PerceptronLearner
from backjit.learning.predictions import Predictor, decisions, probabilities
from backjit.storage.onnx.lowering import LOWERINGS
from backjit.storage.onnx.tensors import MATH, OnnxTensor, graph_input, serialise

OUTPUTS = ("prediction", "scores", "probabilities")
FARTHEST_CENTRE = 100
"""Float32 is too coarse for a column whose centre is more deviations than this from zero."""


def export(learner: Learner, dtype: np.dtype[Any] | None) -> bytes:
    scaler = learner.metadata.scaler
    if dtype is None:
        dtype = (
            np.dtype(np.float64) if scaler and needs_float64(scaler.centres, scaler.factors) else learner.setup.dtype
        )
    rows = graph_input("X", dtype, *learner.traits.shapes[0]).reshape(learner.inputs.width)
    return with_outputs(learner, scores_of(learner, rows))


def needs_float64(centres: Any, factors: Any) -> bool:
    """Whether columns that are scaled by these are past what float32 can tell."""
    is_extreme = (factors > 1e30) | ((factors < 1e-30) & (factors > 0))
    return bool((np.abs(centres * factors) > FARTHEST_CENTRE).any() or is_extreme.any())


@singledispatch
def scores_of(learner: Learner, rows: Any) -> Any:
    """(rows, outputs), from flat raw rows."""
    raise NotImplementedError(f"{learner!r} cannot be exported to ONNX")


@scores_of.register
def _perceptron_scores(learner: PerceptronLearner, rows: Any) -> Any:
    [(W, b)] = learner.weights()
    return rows.cast(np.float64) @ W + b


@scores_of.register
def _network_scores(learner: NetworkLearner, rows: Any) -> Any:
    if (scaler := learner.metadata.scaler) is not None:
        rows = (rows.cast(np.float64) - scaler.centres) * scaler.factors
    graph = learner.network.graph
    weights = iter(learner.weights())
    buffers = {graph.input.buffer: rows.cast(learner.setup.dtype).reshape(*graph.input.shape)}
    for node in graph.nodes:
        inputs = [buffers[tensor.buffer] for tensor in node.inputs]
        output = LOWERINGS[node.layer](node, next(weights) if node.parameters else (), *inputs)
        buffers.update((tensor.buffer, output) for tensor in node.outputs)
    return buffers[graph.nodes[-1].output.buffer]


def with_outputs(predictor: Predictor, scores: Any) -> bytes:
    """The graph, whose outputs have the shapes and meanings of `predict`, `decision_function` and `predict_proba`."""
    spec = predictor.spec
    shape: Shape = (spec.outputs,) if spec.outputs > 1 else ()
    decided = decisions(MATH, spec, predictor.threshold, scores)
    prediction: tuple[OnnxTensor, Shape]
    if spec.classes is None:
        prediction = decided.reshape(*shape), shape
    elif spec.task == "multilabel":
        prediction = decided.cast(spec.indicator), shape
    else:
        is_number = spec.classes.dtype.kind in "iuf"
        classes = spec.classes.astype(spec.classes.dtype.newbyteorder("=")) if is_number else spec.classes
        numbers = decided if spec.picks_best else decided.cast(np.int64).reshape()
        prediction = OnnxTensor("Gather", classes.dtype, (classes, numbers)), ()
    outputs = {"prediction": prediction, "scores": (scores.reshape(*shape), shape)}
    if spec.has_probabilities:
        outputs["probabilities"] = probabilities(MATH, spec, scores), (max(2, spec.outputs),)
    return serialise(outputs)
