"""PyTorch's twin of a net on sequences. It takes one sequence at a time, so it knows nothing of batches or padding."""

import numpy as np
import pytest

import backjit as bj
from tests.helpers import assert_close, flat
from tests.reference.network import padding_of


def ragged(lengths, channels, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal((length, channels)) for length in lengths]


def tokens(lengths, count, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.integers(count, size=length) for length in lengths]


def untrained(layers, X, per_step=None, classes=3, **options):
    """A net with no zero among its weights, and labels for it. `per_step` are the lengths of its outputs."""
    rng = np.random.default_rng(1)
    y = rng.integers(classes, size=len(X)) if per_step is None else tokens(per_step, classes, seed=1)
    options = {"loss": "cross_entropy", "dtype": "float64", "classes": range(classes), "epochs": 0} | options
    start = bj.train(layers, X, y, **options | {"epochs": 0, "device": "cpu"}).weights
    start = [
        tuple(array + rng.uniform(0.05, 0.3, array.shape) * rng.choice([-1, 1], array.shape) for array in own)
        for own in start
    ]
    return bj.train(layers, X, y, initial_weights=start, **options), y, start


class Twin:
    def __init__(self, layers, weights, truncate=None):
        self.torch = torch = pytest.importorskip("torch")
        self.layers, self.truncate = layers, truncate
        self.weights = [[torch.tensor(np.float64(array), requires_grad=True) for array in own] for own in weights]

    def scores(self, X, per_step=False):
        self.per_step = per_step
        return self.chain(self.layers, [self.torch.as_tensor(x) for x in X], iter(self.weights))

    def loss(self, X, y):
        per_step = np.ndim(y[0]) > 0
        scores, torch = self.scores(X, per_step), self.torch
        targets = torch.as_tensor(np.concatenate(y) if per_step else np.asarray(y))
        return torch.nn.functional.cross_entropy((torch.cat if per_step else torch.stack)(scores), targets)

    def gradients(self, X, y):
        (loss := self.loss(X, y)).backward()
        return loss.item(), [
            tuple(np.zeros(w.shape) if w.grad is None else w.grad.numpy() for w in own) for own in self.weights
        ]

    def chain(self, layers, xs, weights):
        torch, functional = self.torch, self.torch.nn.functional
        for layer in layers:
            if isinstance(layer, bj.Residual):
                main = self.chain(layer.layers, xs, weights)
                xs = [a + b for a, b in zip(main, self.chain(layer.shortcut, xs, weights), strict=True)]
            elif isinstance(layer, bj.BatchNorm):
                scale, shift, _, _ = next(weights)
                steps = torch.cat(xs) if xs[0].ndim == 2 else torch.stack(xs)
                xs = [(x - steps.mean(0)) / (steps.var(0, correction=0) + layer.eps).sqrt() * scale + shift for x in xs]
            else:
                has_weights = isinstance(layer, bj.Dense | bj.LayerNorm | bj.Conv1D | bj.Embedding) or hasattr(
                    layer, "cell"
                )
                own = next(weights) if has_weights else ()
                xs = [self.apply(layer, x, own, functional) for x in xs]
        return xs

    def apply(self, layer, x, weights, functional):
        activate = lambda z, name: getattr(self.torch, name)(z) if name else z  # noqa: E731
        match layer:
            case bj.Dense():
                return activate(x @ weights[0] + weights[1], layer.activation)
            case bj.Activation():
                return activate(x, layer.name)
            case bj.Embedding():
                return weights[0][x]
            case bj.LayerNorm():
                return functional.layer_norm(x, x.shape[-1:], *weights, layer.eps)
            case bj.Flatten() | bj.Reshape():
                return x.reshape(layer.shape)
            case bj.Conv1D():
                [zeros] = padding_of(layer, [len(x)])
                if not len(x) or len(x) + sum(zeros) <= (layer.size[0] - 1) * layer.dilation:
                    return x.new_zeros((0, layer.filters))
                filters = weights[0].permute(2, 1, 0)
                sums = functional.conv1d(
                    functional.pad(x.T, zeros), filters, weights[1], layer.stride, 0, layer.dilation
                )
                return activate(sums.T, layer.activation)
            case bj.MaxPool1D() | bj.AvgPool1D():
                pool = functional.avg_pool1d if layer.averages else functional.max_pool1d
                return pool(x.T, layer.size, layer.stride).T if len(x) >= layer.size[0] else x[:0]
            case bj.GlobalMaxPool() | bj.GlobalAvgPool():
                if not len(x):
                    return x.new_zeros(x.shape[1])
                return x.mean(0) if layer.averages else x.max(0).values
        return self.recur(layer, x, weights)

    def recur(self, layer, x, weights):
        torch = self.torch
        width = layer.units * (1 + layer.bidirectional)
        if not len(x):
            return x.new_zeros((0, width) if layer.sequences else (width,))
        extra = {"nonlinearity": layer.activation} if isinstance(layer, bj.RNN) else {}
        kind = getattr(torch.nn, type(layer).__name__)
        module = kind(x.shape[1], layer.units, bidirectional=layer.bidirectional, dtype=torch.float64, **extra)
        count, named = len(weights) // (1 + layer.bidirectional), {}
        for start, suffix in zip(range(0, len(weights), count), ["l0", "l0_reverse"], strict=False):
            W, U, b, *own = weights[start : start + count]
            arrays = {
                "weight_ih": W.T,
                "weight_hh": U.T,
                "bias_ih": b,
                "bias_hh": own[0] if own else torch.zeros_like(b),
            }
            named |= {f"{name}_{suffix}": array for name, array in arrays.items()}
        pieces = [x]
        if self.truncate:
            pieces = (
                x.split(self.truncate) if self.per_step else [p.flip(0) for p in x.flip(0).split(self.truncate)][::-1]
            )
        state, outputs = None, []
        for piece in pieces:
            if state is not None:
                state = tuple(part.detach() for part in state) if isinstance(state, tuple) else state.detach()
            steps, state = torch.func.functional_call(module, named, (piece, state))
            outputs.append(steps)
        return torch.cat(outputs) if layer.sequences else (state[0] if isinstance(state, tuple) else state).ravel()


def check_against_torch(layers, X, tolerance=1e-10, **options):
    """The loss, the gradients and the scores."""
    per_step = options.pop("per_step", None)
    model, y, start = untrained(layers, X, per_step, **options)
    twin = Twin(layers, start, options.get("truncate"))
    (loss, gradients), (expected_loss, expected) = model.gradients(X, y), twin.gradients(X, y)
    assert loss == pytest.approx(expected_loss, rel=tolerance)
    for found, wanted in zip(gradients, expected, strict=True):
        assert_close(flat([found]), flat([wanted]), tolerance)
    if not any(isinstance(layer, bj.BatchNorm) for layer in layers):
        scores = [own.detach().numpy() for own in twin.scores(X)]
        assert_close(np.vstack(model.decision_function(X)), np.vstack(scores), tolerance)
    return model


LENGTHS = [5, 1, 0, 9, 3, 3, 7, 2, 11, 4]
HEAD = bj.Dense(3)
NETS = {
    "lstm": ([bj.LSTM(5), HEAD], ragged(LENGTHS, 3), {}),
    "gru": ([bj.GRU(9, bidirectional=True), HEAD], ragged(LENGTHS, 2), {}),
    "relu": ([bj.RNN(3, "relu", sequences=True), HEAD], ragged(LENGTHS, 1), {"per_step": LENGTHS}),
    "stacked": (
        [
            bj.Dense(4, "sigmoid"),
            bj.GRU(3, sequences=True),
            bj.LayerNorm(),
            bj.LSTM(3, sequences=True, bidirectional=True),
            HEAD,
        ],
        ragged(LENGTHS, 2),
        {"per_step": LENGTHS},
    ),
    "tokens": ([bj.Embedding(7, 5), bj.BatchNorm(), bj.RNN(4, bidirectional=True), HEAD], tokens(LENGTHS, 7), {}),
    "windows": (
        [bj.Conv1D(3, 2, "sigmoid"), bj.MaxPool1D(2), bj.Conv1D(2, 3, "tanh", 2, "same"), bj.GRU(2), HEAD],
        ragged([9, 1, 14, 0, 6], 2),
        {},
    ),
    "shorter": ([bj.Dense(3), bj.AvgPool1D(2), bj.Conv1D(3, 2)], ragged([9, 1, 4], 2), {"per_step": [3, 0, 1]}),
    "residual": (
        [bj.Dense(4), bj.Residual([bj.LSTM(4, sequences=True), bj.Conv1D(4, 2, padding="same")]), bj.RNN(2), HEAD],
        ragged([4, 2, 3], 3),
        {},
    ),
    "causal": (
        [
            bj.Conv1D(3, 2, "tanh", padding="causal"),
            bj.Residual([bj.Conv1D(4, 3, "sigmoid", 2, "causal", dilation=2)], shortcut=[bj.Conv1D(4, 1, stride=2)]),
            bj.GlobalAvgPool(),
            HEAD,
        ],
        ragged([9, 1, 14, 0, 6], 2),
        {},
    ),
    "dilated": (
        [
            bj.Conv1D(3, 2, "tanh", dilation=3),
            bj.MaxPool1D(3, stride=2),
            bj.Conv1D(2, 2, "sigmoid", padding="same", dilation=3),
            bj.AvgPool1D(2, stride=1),
            bj.GlobalMaxPool(),
            HEAD,
        ],
        ragged([12, 1, 17, 0, 9], 2),
        {},
    ),
    "flattened": ([bj.LSTM(2, sequences=True), bj.Flatten(), HEAD], np.array(ragged([4] * 3, 3)), {}),
    "reshaped": ([bj.Dense(6, "sigmoid"), bj.Reshape((3, 2)), bj.GRU(3), HEAD], ragged([5], 4)[0], {}),
    "truncated": ([bj.GRU(3, sequences=True), bj.LSTM(2), HEAD], ragged(LENGTHS, 2), {"truncate": 4}),
    "truncated steps": (
        [bj.Embedding(5, 2), bj.LSTM(3, sequences=True), HEAD],
        tokens(LENGTHS, 5),
        {"truncate": 3, "per_step": LENGTHS},
    ),
}
