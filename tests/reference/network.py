"""A dense network, its losses and its optimisers, straight from the textbook."""

import numpy as np
from scipy.special import expit, huber, kl_div, log_expit, log_softmax, ndtr, softmax

ALPHA, SCALE = 1.6732632423543772848170429916717, 1.0507009873554804934193349852946


def _elu(z, alpha):
    return np.where(z > 0, z, alpha * np.expm1(np.minimum(z, 0)))


def _elu_slope(z, alpha):
    return np.where(z > 0, 1, alpha * np.exp(np.minimum(z, 0)))


ACTIVATIONS = {  # the function and its derivative
    "identity": (lambda z: z, np.ones_like),
    "relu": (lambda z: np.maximum(z, 0), lambda z: 1.0 * (z > 0)),
    "leaky_relu": (lambda z: np.maximum(z, z / 100), lambda z: np.where(z > 0, 1, 0.01)),
    "sigmoid": (expit, lambda z: expit(z) * expit(-z)),
    "tanh": (np.tanh, lambda z: 1 - np.tanh(z) ** 2),
    "elu": (lambda z: _elu(z, 1), lambda z: _elu_slope(z, 1)),
    "selu": (lambda z: SCALE * _elu(z, ALPHA), lambda z: SCALE * _elu_slope(z, ALPHA)),
    "gelu": (lambda z: z * ndtr(z), lambda z: ndtr(z) + z * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)),
    "silu": (lambda z: z * expit(z), lambda z: expit(z) * (1 + z * expit(-z))),
    "softplus": (lambda z: np.logaddexp(0, z), expit),
}

LOSSES = {  # each output's loss, and the derivative of a row's loss
    "cross_entropy": (lambda z, t: -t * log_softmax(z, axis=1), lambda z, t: softmax(z, axis=1) - t),
    "binary_cross_entropy": (lambda z, t: -t * log_expit(z) - (1 - t) * log_expit(-z), lambda z, t: expit(z) - t),
    "squared": (lambda z, t: (z - t) ** 2 / 2, lambda z, t: z - t),
    "absolute": (lambda z, t: np.abs(z - t), lambda z, t: np.sign(z - t)),
    "huber": (lambda z, t: huber(1, z - t), lambda z, t: np.clip(z - t, -1, 1)),
    "poisson": (lambda z, t: kl_div(t, np.exp(z)), lambda z, t: np.exp(z) - t),
    "hinge": (lambda z, t: np.maximum(0, 1 - (2 * t - 1) * z), lambda z, t: (1 - 2 * t) * ((2 * t - 1) * z < 1)),
}


def forward(layers, weights, X):
    """The input and each layer's outputs; and each layer's sums."""
    values, sums = [np.asarray(X, float)], []
    for layer, (W, b) in zip(layers, weights, strict=True):
        sums.append(values[-1] @ W + b)
        values.append(ACTIVATIONS[layer.activation or "identity"][0](sums[-1]))
    return values, sums


def gradients(layers, weights, X, targets, loss, row_weights=None):
    row_weights = np.ones(len(X)) if row_weights is None else row_weights
    values, sums = forward(layers, weights, X)
    total = np.mean(row_weights * LOSSES[loss][0](values[-1], targets).sum(axis=1))
    delta, result = LOSSES[loss][1](values[-1], targets) * row_weights[:, None] / len(X), []
    for i in reversed(range(len(layers))):
        delta = delta * ACTIVATIONS[layers[i].activation or "identity"][1](sums[i])
        result.insert(0, (values[i].T @ delta, delta.sum(axis=0)))
        delta = delta @ weights[i][0].T
    return total, result


def sgd(options, memory, gradient, step):
    memory["v"] = options.momentum * memory.get("v", 0) + gradient
    return options.rate * (gradient + options.momentum * memory["v"] if options.nesterov else memory["v"])


def adam(options, memory, gradient, step):
    first, second = options.betas
    memory["m"] = first * memory.get("m", 0) + (1 - first) * gradient
    memory["v"] = second * memory.get("v", 0) + (1 - second) * gradient**2
    return options.rate * memory["m"] / (1 - first**step) / (np.sqrt(memory["v"] / (1 - second**step)) + options.eps)


OPTIMIZERS = {"SGD": sgd, "Adam": adam}


def train(layers, weights, X, targets, loss, optimizer, orders, batch_size, row_weights=None):
    """The final weights, and each epoch's loss."""
    weights = [[np.array(array, float) for array in arrays] for arrays in weights]
    row_weights = np.ones(len(X)) if row_weights is None else row_weights
    memories, history, step = {}, [], 0
    for order in orders:
        history.append(0)
        for start in range(0, len(order), batch_size):
            rows, step = order[start : start + batch_size], step + 1
            value, slopes = gradients(layers, weights, X[rows], targets[rows], loss, row_weights[rows])
            history[-1] += value * len(rows) / len(order)
            for i, j in np.ndindex(len(layers), 2):
                memory = memories.setdefault((i, j), {})
                weights[i][j] -= OPTIMIZERS[type(optimizer).__name__](optimizer, memory, slopes[i][j], step)
    return weights, history


def _windows(images, size, stride, dilation=1):
    """(n, *places, channels, *size)"""
    images = images if images.ndim == len(size) + 2 else images[..., None]
    gaps = np.broadcast_to(dilation, len(size))
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(size, gaps, strict=True)]
    views = np.lib.stride_tricks.sliding_window_view(images, spans, tuple(range(1, len(size) + 1)))
    return views[:, *(slice(None, None, step) for step in stride), :, *(slice(None, None, gap) for gap in gaps)]


def padding_of(layer, extents):
    """The zeros before and after each axis."""
    pads = []
    gaps = np.broadcast_to(layer.dilation, len(layer.size)).tolist()
    for extent, taps, stride, gap in zip(extents, layer.size, layer.stride, gaps, strict=False):
        span = (taps - 1) * gap + 1
        total = max(0, (-(-extent // stride) - 1) * stride + span - extent)
        pads.append({"valid": (0, 0), "same": (total // 2, total - total // 2), "causal": (span - 1, 0)}[layer.padding])
    return pads


def convolve(layer, images, W, b):
    images = np.pad(images, [(0, 0), *padding_of(layer, images.shape[1:]), (0, 0)][: images.ndim])
    windows = _windows(images, layer.size, layer.stride, layer.dilation)
    return np.tensordot(windows, np.moveaxis(W, -2, 0), len(layer.size) + 1) + b


def pool(layer, images, reduce):
    if type(layer).__name__.startswith("Global"):
        return reduce(images, axis=tuple(range(1, images.ndim - 1)))
    return reduce(_windows(images, layer.size, layer.stride or layer.size), axis=tuple(range(-len(layer.size), 0)))


def forward_any(layers, weights, X, batch_statistics):
    """The last outputs of layers of any kind, with dropout and augmentation off."""
    values, weights = np.asarray(X, float), iter(weights)
    for layer in layers:
        kind = type(layer).__name__
        if kind == "Dense":
            values = forward([layer], [next(weights)], values)[0][-1]
        elif kind.startswith("Conv"):
            values = ACTIVATIONS[layer.activation or "identity"][0](convolve(layer, values, *next(weights)))
        elif "Pool" in kind:
            values = pool(layer, values, np.max if "Max" in kind else np.mean)
        elif kind in ("Reshape", "Flatten"):
            values = values.reshape(len(values), *layer.shape)
        elif kind == "Residual":
            values = sum(
                forward_any(part, weights, values, batch_statistics) for part in (layer.layers, layer.shortcut)
            )
        elif kind == "Activation":
            values = ACTIVATIONS[layer.name][0](values)
        elif kind.endswith("Norm"):
            scale, shift, *running = next(weights)
            axis = tuple(range(values.ndim - 1)) if kind == "BatchNorm" else 1
            own = values.mean(axis, keepdims=True), values.var(axis, keepdims=True)
            mean, variance = running if running and not batch_statistics else own
            values = (values - mean) / np.sqrt(variance + layer.eps) * scale + shift
    return values
