"""A learner as an ONNX graph, from raw rows to predictions.

Rows are centred in float64, as in the kernels. Nets then run in their own dtype.
"""

from functools import singledispatch
from typing import Any

import numpy as np

from backjit.layers.base import Shape
from backjit.learning.boltzmann.stack import Stack
from backjit.learning.learner import Learner
from backjit.learning.network_learner import NetworkLearner
from backjit.learning.perceptron_learner import PerceptronLearner
from backjit.learning.predictions import Predictor, decisions, probabilities
from backjit.storage.onnx import sequence_lowering  # noqa: F401 (it enters its layers in the table)
from backjit.storage.onnx.lowering import LOWERINGS
from backjit.storage.onnx.tensors import MATH, OnnxTensor, graph_input, serialise

OUTPUTS = ("prediction", "scores", "probabilities")
FARTHEST_CENTRE = 100
"""Float32 is too coarse for a column whose centre is more deviations than this from zero."""


def export(learner: Learner, dtype: np.dtype[Any] | None) -> bytes:
    dtype = _input_dtype(learner) if dtype is None else dtype
    form = learner.traits.sequences
    if form is None:
        rows = graph_input("X", dtype, *learner.traits.shapes[0]).reshape(learner.inputs.width)
        return with_outputs(learner, scores_of(learner, rows))
    length = form.length or "steps"
    steps = graph_input("X", np.int64, length) if form.tokens else graph_input("X", dtype, length, form.channels)
    return with_outputs(learner, scores_of(learner, steps), has_steps=len(learner.traits.shapes[-1]) > 1)


def export_features(state: Learner | Stack, dtype: np.dtype[Any] | None) -> bytes:
    """A graph whose one output is what Boltzmann machines' `transform` gives."""
    first = state.learners[0]
    values = graph_input("X", _input_dtype(first) if dtype is None else dtype, first.inputs.width)
    for learner in state.learners:
        values = scores_of(learner, values)
    return serialise({"features": (values, state.learners[-1].traits.shapes[-1])})


def _input_dtype(learner: Learner) -> np.dtype[Any]:
    scaler = learner.metadata.scaler
    return np.dtype(np.float64) if scaler and needs_float64(scaler.centres, scaler.factors) else learner.setup.dtype


def needs_float64(centres: Any, factors: Any) -> bool:
    """Whether columns that are scaled by these are past what float32 can tell."""
    is_extreme = (factors > 1e30) | ((factors < 1e-30) & (factors > 0))
    return bool((np.abs(centres * factors) > FARTHEST_CENTRE).any() or is_extreme.any())


@singledispatch
def scores_of(learner: Learner, rows: Any) -> Any:
    """(rows, outputs), from flat raw rows or from sequences."""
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
    weights = iter(learner.engine.weights())
    if not graph.nodes[0].layer.traits.is_lookup:
        rows = rows.cast(learner.setup.dtype)
    buffers = {graph.input.buffer: rows if graph.input.has_steps else rows.reshape(*graph.input.shape)}
    for node in graph.nodes:
        inputs = [buffers[tensor.buffer] for tensor in node.inputs]
        output = LOWERINGS[node.layer](node, next(weights) if node.parameters else (), *inputs)
        buffers.update((tensor.buffer, output) for tensor in node.outputs)
    return buffers[graph.nodes[-1].output.buffer]


def with_outputs(predictor: Predictor, scores: Any, has_steps: bool = False) -> bytes:
    """The graph, whose outputs have the shapes and meanings of `predict`, `decision_function` and `predict_proba`."""
    spec = predictor.spec
    if has_steps:  # each is taken for a row, and they are nested again at the end
        nesting = scores.then("Shape", dtype=np.int64, end=2)
        scores = scores.then("Flatten", axis=2)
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
    if not has_steps:
        return serialise(outputs)
    nested = {}
    for name, (tensor, shape) in outputs.items():
        whole = nesting.then("Concat", np.array(shape, np.int64), axis=0)
        nested[name] = tensor.then("Reshape", whole), ("output steps", *shape)
    return serialise(nested)
