"""How each layer is written in ONNX."""

import warnings
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from backjit import activations
from backjit.graph.lowering import LoweringTable
from backjit.graph.nodes import Node
from backjit.layers import Activation, BatchNorm, Dense, Dropout, Flatten, LayerNorm, Reshape
from backjit.layers.branches import Fork, Sum
from backjit.layers.convolution import Convolution
from backjit.layers.pooling import Pooling
from backjit.layers.windows import Window
from backjit.storage.onnx.tensors import FLOAT32_ONLY, MATH, OnnxTensor

LOWERINGS = LoweringTable[Callable[..., Any]]("ONNX")
"""Each is called with the node, its weights and its inputs. It returns its output, which a fork repeats."""

Arrays = tuple[NDArray[Any], ...]

OPERATORS: dict[Any, str] = {
    activations.identity: "Identity",
    activations.relu: "Relu",
    activations.leaky_relu: "LeakyRelu",
    activations.sigmoid: "Sigmoid",
    activations.tanh: "Tanh",
}
"""The activations that runtimes fuse. The others are written out from their formulas."""


@LOWERINGS.register(Dense)
def dense(node: Node, weights: Arrays, values: Any) -> Any:
    W, b = weights
    return activation(node, (), values @ W + b)


@LOWERINGS.register(Activation)
def activation(node: Node, weights: Arrays, values: Any) -> Any:
    assert node.layer.nonlinearity is not None
    formula = node.layer.nonlinearity.formula
    if formula in OPERATORS:
        return values.then(OPERATORS[formula])
    result, _ = formula(MATH, values)
    return result if isinstance(result, OnnxTensor) else values * 0.0 + result


@LOWERINGS.register(Dropout, Fork)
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
    filters = weights[0].reshape(window.rows, window.columns, window.channels, -1).transpose(3, 2, 0, 1)
    bottom = (window.out_height - 1) * window.down + window.rows - window.height - window.top
    right = (window.out_width - 1) * window.across + window.columns - window.width - window.left
    pads = [window.top, window.left, max(0, bottom), max(0, right)]
    return activation(node, (), _slide(node, window, values, "Conv", filters, weights[1], pads=pads))


@LOWERINGS.register(Pooling)
def pooling(node: Node, weights: Arrays, values: Any) -> Any:
    layer = cast(Pooling, node.layer)
    return _slide(node, layer.window(node.input.shape), values, "AveragePool" if layer.averages else "MaxPool")


def _slide(node: Node, window: Window, values: Any, operator: str, *operands: Any, **attributes: Any) -> Any:
    """ONNX puts the channels first. Runtimes cancel the transposes between such layers."""
    if values.dtype == np.float64 and operator in FLOAT32_ONLY:
        warnings.warn(f"ONNX Runtime has no float64 {operator}, so that layer is exported in float32", stacklevel=2)
    images = values.reshape(window.height, window.width, window.channels).then("Transpose", perm=[0, 3, 1, 2])
    sizes = {"kernel_shape": [window.rows, window.columns], "strides": [window.down, window.across]}
    images = images.then(operator, *operands, **sizes, **attributes)
    return images.then("Transpose", perm=[0, 2, 3, 1]).reshape(*node.output.shape)
