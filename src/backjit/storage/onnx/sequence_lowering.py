"""How layers that run along steps are written in ONNX. A tensor of steps is (rows, steps, channels), of any sizes."""

import operator
from functools import reduce
from typing import Any, cast

import numpy as np

from backjit import activations
from backjit.graph.nodes import Node
from backjit.layers import GRU, LSTM, Embedding
from backjit.layers.cells import Cell
from backjit.layers.recurrent import Recurrent
from backjit.layers.steps import JoinSteps, PoolSteps, SlideSteps, SplitSteps
from backjit.storage.onnx.lowering import LOWERINGS, Arrays
from backjit.storage.onnx.tensors import MATH, Body, OnnxTensor, graph_input, side_by_side

GATE_ORDERS = {LSTM: [0, 3, 1, 2], GRU: [1, 0, 2]}
"""ONNX's gates, by their places among ours."""
PLAIN_ACTIVATIONS: dict[Any, str] = {activations.tanh: "Tanh", activations.relu: "Relu", activations.sigmoid: "Sigmoid"}


@LOWERINGS.register(Embedding)
def embedding(node: Node, weights: Arrays, tokens: Any) -> Any:
    return OnnxTensor("Gather", weights[0].dtype, (weights[0], tokens))


@LOWERINGS.register(SplitSteps)
def split_steps(node: Node, weights: Arrays, values: Any) -> Any:
    return values.reshape(-1, node.output.size)


@LOWERINGS.register(JoinSteps)
def join_steps(node: Node, weights: Arrays, values: Any) -> Any:
    return values


@LOWERINGS.register(SlideSteps)
def slide_steps(node: Node, weights: Arrays, values: Any) -> Any:
    """The arithmetic is that of `graph.timelines`, on a length that is known only when the graph runs."""
    layer = cast(SlideSteps, node.layer)
    size, stride, padding, dilation = layer.window
    span = layer.window.span
    length = values.size_along(1)
    windows = ((length + (stride - span if padding == "valid" else stride - 1)) / stride).then("Max", 0)
    zeros = ((windows - 1) * stride + span - length).then("Max", 0)
    before = zeros * 0 + (span - 1) if padding == "causal" else zeros / 2
    pads = side_by_side([before, (zeros - before).then("Max", 0)], axis=0)
    padded = values.then("Pad", pads, 0.0, np.array([1], np.int64))
    axis, step = np.array([[1], [stride]], np.int64)
    starts = range(0, span, dilation)
    taps = [padded.then("Slice", np.array([tap], np.int64), windows * stride + tap, axis, step) for tap in starts]
    if layer.gives == "all":
        return side_by_side(taps, axis=-1)
    return taps[0].then("Max", *taps[1:]) if layer.gives == "max" else reduce(operator.add, taps) / float(size)


@LOWERINGS.register(PoolSteps)
def pool_steps(node: Node, weights: Arrays, values: Any) -> Any:
    """A sequence may have no steps left, and then gives zeros."""
    length = values.size_along(1).cast(values.dtype)
    axis = np.array([1], np.int64)
    if cast(PoolSteps, node.layer).averages:
        return values.then("ReduceSum", axis, keepdims=0) / length.then("Max", 1.0)
    return MATH.where(length > 0.0, values.then("ReduceMax", axis, keepdims=0), 0.0)


@LOWERINGS.register(Recurrent)
def recurrent(node: Node, weights: Arrays, values: Any) -> Any:
    """ONNX Runtime has operators for the usual cells, in float32 alone. Any other is a loop over the cell's formula."""
    layer = cast(Recurrent, node.layer)
    has_operator = values.dtype == np.float32 and layer.cell.activation in PLAIN_ACTIVATIONS
    count = len(weights) // len(layer.directions)
    by_time = values.then("Transpose", perm=[1, 0, 2])
    outputs = []
    for number in range(len(layer.directions)):
        own = weights[number * count : (number + 1) * count]
        own = own if layer.cell.keeps_sums_apart else (*own, np.zeros_like(own[2]))
        if has_operator:
            last, steps = _by_operator(layer, own, by_time, reverses=bool(number))
        else:
            last, steps = _by_loop(layer.cell, own, by_time, reverses=bool(number))
        outputs.append(steps.then("Transpose", perm=[1, 0, 2]) if layer.sequences else last)
    return side_by_side(outputs, axis=-1)


def _by_operator(layer: Recurrent, weights: Arrays, by_time: Any, reverses: bool) -> tuple[Any, Any]:
    """The last state, and every step's."""
    places = np.arange(layer.cell.gates * layer.units).reshape(-1, layer.units)[GATE_ORDERS.get(type(layer), [0])]
    W, U, b, onward_biases = (array[..., places.ravel()] for array in weights)
    attributes: dict[str, Any] = {"hidden_size": layer.units, "direction": "reverse" if reverses else "forward"}
    if isinstance(layer, GRU):
        attributes["linear_before_reset"] = 1
    elif not isinstance(layer, LSTM):
        attributes["activations"] = [PLAIN_ACTIVATIONS[layer.cell.activation]]
    arrays = W.T[None], U.T[None], np.concatenate([b, onward_biases])[None]
    both = by_time.then(type(layer).__name__, *arrays, outputs=2, **attributes)
    return both.output(1).at(0, axis=0), both.output(0).at(0, axis=1)


def _by_loop(cell: Cell, weights: Arrays, by_time: Any, reverses: bool) -> tuple[Any, Any]:
    W, U, b, onward_biases = weights
    units = len(U)
    state = [graph_input(f"/state {number}", W.dtype, units) for number in range(cell.states)]
    inward = graph_input("/inward", W.dtype, cell.gates * units)
    gates = np.arange(cell.gates * units).reshape(-1, units)
    sums = (tuple(map(side.columns, gates)) for side in (inward, state[0] @ U + onward_biases))
    new_state, _ = cell.forward(MATH, cell.activation, *sums, tuple(state))
    shape = by_time.size_along(1).then("Concat", np.array([units], np.int64), axis=0)
    zeros = OnnxTensor("Expand", W.dtype, (np.zeros((), W.dtype), shape))
    loop = zeros.then(
        "Scan",
        *[zeros] * (cell.states - 1),
        by_time @ W + b,
        body=Body([*state, inward], [*new_state, new_state[0]]),
        outputs=cell.states + 1,
        num_scan_inputs=1,
        scan_input_directions=[int(reverses)],
        scan_output_directions=[int(reverses)],
    )
    return loop.output(0), loop.output(cell.states)
