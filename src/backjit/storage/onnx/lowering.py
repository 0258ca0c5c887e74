"""How each layer is written in ONNX."""

import operator
from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from backjit import activations
from backjit.graph.boltzmann import Gibbs
from backjit.graph.lowering import LoweringTable
from backjit.graph.nodes import Node
from backjit.layers import Activation, BatchNorm, Dense, Dropout, Flatten, LayerNorm, Reshape
from backjit.layers.augmentation import Augmentation
from backjit.layers.branches import Fork, Sum
from backjit.layers.convolution import Convolution
from backjit.layers.pooling import GlobalPooling, Pooling
from backjit.layers.windows import Window
from backjit.storage.onnx.tensors import MATH, OnnxTensor, side_by_side

LOWERINGS = LoweringTable[Callable[..., Any]]("ONNX")
"""Each is called with the node, its weights and its inputs. It returns its output, which a fork repeats."""

Arrays = tuple[NDArray[Any], ...]

OPERATORS: dict[Any, str] = {
    activations.identity: "Identity",
    activations.relu: "Relu",
    activations.sigmoid: "Sigmoid",
    activations.tanh: "Tanh",
}
"""The activations that runtimes fuse. The others are written out from their formulas."""


@LOWERINGS.register(Dense)
def dense(node: Node, weights: Arrays, values: Any) -> Any:
    W, b = weights
    return activation(node, (), values @ W.reshape(-1, len(b)) + b)


@LOWERINGS.register(Activation)
def activation(node: Node, weights: Arrays, values: Any) -> Any:
    assert node.layer.nonlinearity is not None
    formula = node.layer.nonlinearity.formula
    if formula in OPERATORS:
        return values.then(OPERATORS[formula])
    result, _ = formula(MATH, values)
    return result if isinstance(result, OnnxTensor) else values * 0.0 + result


@LOWERINGS.register(Augmentation, Dropout, Fork, Gibbs)
def unchanged(node: Node, weights: Arrays, values: Any) -> Any:
    return values


@LOWERINGS.register(Sum)
def total(node: Node, weights: Arrays, first: Any, second: Any) -> Any:
    return first + second


@LOWERINGS.register(Reshape, Flatten)
def reshape(node: Node, weights: Arrays, values: Any) -> Any:
    return values.reshape(*node.output.shape)


@LOWERINGS.register(BatchNorm)
def batch_norm(node: Node, weights: Arrays, values: Any) -> Any:
    scale, shift, mean, variance = weights
    return (values - mean) * (scale / np.sqrt(variance.astype(float) + cast(BatchNorm, node.layer).eps)) + shift


@LOWERINGS.register(LayerNorm)
def layer_norm(node: Node, weights: Arrays, values: Any) -> Any:
    return values.then("LayerNormalization", *weights, epsilon=float(cast(LayerNorm, node.layer).eps))


@LOWERINGS.register(Convolution)
def convolution(node: Node, weights: Arrays, values: Any) -> Any:
    window = cast(Convolution, node.layer).window(node.input.shape)
    W, b = weights
    if values.dtype == np.float64:
        sums = (side_by_side(_taps(window, values), axis=-1) @ W.reshape(window.depth, -1) + b).reshape(
            *node.output.shape
        )
    else:
        filters = W.reshape(window.rows, window.columns, window.channels, -1).transpose(3, 2, 0, 1)
        dilations = [window.row_dilation, window.column_dilation]
        sums = _slide(node, window, values, "Conv", filters, b, pads=_pads(window), dilations=dilations)
    return activation(node, (), sums)


@LOWERINGS.register(Pooling)
def pooling(node: Node, weights: Arrays, values: Any) -> Any:
    layer = cast(Pooling, node.layer)
    window = layer.window(node.input.shape)
    if values.dtype == np.float64 and layer.averages:
        taps = _taps(window, values)
        return (reduce(operator.add, taps) / float(len(taps))).reshape(*node.output.shape)
    return _slide(node, window, values, "AveragePool" if layer.averages else "MaxPool")


@LOWERINGS.register(GlobalPooling)
def global_pooling(node: Node, weights: Arrays, values: Any) -> Any:
    name = "ReduceMean" if cast(GlobalPooling, node.layer).averages else "ReduceMax"
    return values.then(name, np.array([1, 2], np.int64), keepdims=0)


def _pads(window: Window) -> list[int]:
    """The zeros at the top, left, bottom and right."""
    bottom = (window.out_height - 1) * window.down + window.span[0] - window.height - window.top
    right = (window.out_width - 1) * window.across + window.span[1] - window.width - window.left
    return [window.top, window.left, max(0, bottom), max(0, right)]


def _taps(window: Window, values: Any) -> list[Any]:
    """For each place in the window, what it sees at every output pixel. ONNX Runtime has no windows in float64."""
    top, left, bottom, right = _pads(window)
    images = values.reshape(window.height, window.width, window.channels)
    padded = images.then("Pad", np.array([0, top, left, 0, 0, bottom, right, 0], np.int64))
    strides = np.array([window.down, window.across], np.int64)
    reach = strides * [window.out_height - 1, window.out_width - 1] + 1
    corners = np.array([*product(range(window.rows), range(window.columns))], np.int64)
    corners *= [window.row_dilation, window.column_dilation]
    return [padded.then("Slice", corner, corner + reach, np.array([1, 2], np.int64), strides) for corner in corners]


def _slide(node: Node, window: Window, values: Any, name: str, *operands: Any, **attributes: Any) -> Any:
    """ONNX puts the channels first. Runtimes cancel the transposes between such layers."""
    images = values.reshape(window.height, window.width, window.channels).then("Transpose", perm=[0, 3, 1, 2])
    sizes = {"kernel_shape": [window.rows, window.columns], "strides": [window.down, window.across]}
    images = images.then(name, *operands, **sizes, **attributes)
    return images.then("Transpose", perm=[0, 2, 3, 1]).reshape(*node.output.shape)
