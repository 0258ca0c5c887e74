"""Recurrent networks. asv tracks them, and `python -m benchmarks.sequences` times a stream beside PyTorch's."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from . import peers
from .timing import DEVICES, Measured
from .workloads import Predictor, Workload


@dataclass(frozen=True, kw_only=True)
class Signals(Workload):
    """`widths` are the channels, the units and the classes. Lengths are drawn evenly from a range."""

    cell: str
    lengths: tuple[int, int]

    def __str__(self) -> str:
        steps = " to ".join(map(str, sorted(set(self.lengths))))
        return f"{self.cell}({self.widths[1]}), {steps} steps of {self.widths[0]}, batch {self.batch_size}"

    def data(self) -> tuple[list[np.ndarray], np.ndarray]:
        rng = np.random.default_rng(1)
        channels, _, classes = self.widths
        centres = rng.normal(0, channels**-0.5, (classes, channels)).astype(np.float32)
        y = rng.integers(classes, size=self.rows)
        lengths = rng.integers(*self.lengths, self.rows, endpoint=True)
        return [
            centres[label] + rng.standard_normal((length, channels), np.float32)
            for label, length in zip(y, lengths, strict=True)
        ], y


SIGNALS = {
    "lstm": Signals(2_400, (10, 56, 5), 40, 1, cell="LSTM", lengths=(45, 45)),
    "wide-lstm": Signals(960, (48, 240, 5), 48, 1, cell="LSTM", lengths=(36, 36)),
    "gru": Signals(4_800, (10, 56, 5), 40, 1, cell="GRU", lengths=(36, 36)),
    "unequal-lstm": Signals(2_400, (10, 64, 5), 32, 1, cell="LSTM", lengths=(5, 100)),
    "unequal-wide-lstm": Signals(960, (48, 240, 5), 48, 1, cell="LSTM", lengths=(5, 70)),
    "unequal-gru": Signals(2_400, (10, 64, 5), 32, 1, cell="GRU", lengths=(5, 100)),
}


def trained(work: Signals, X: list[np.ndarray], y: np.ndarray, **options: object):
    import backjit as bj

    layers = [getattr(bj, work.cell)(work.widths[1]), bj.Dense(work.widths[2])]
    settings = {"loss": "cross_entropy", "batch_size": work.batch_size, "epochs": work.epochs, "progress": False}
    return bj.train(layers, X, y, **settings | options)


def with_backjit(work: Signals, X: list[np.ndarray], y: np.ndarray, **options: object) -> Predictor:
    return trained(work, X, y, **options).predict


def with_torch(work: Signals, X: list[np.ndarray], y: np.ndarray) -> Predictor:
    """Sequences are packed only if their lengths differ, since a plain batch takes a faster path."""
    import torch
    from torch import nn

    cell = getattr(nn, work.cell)(*work.widths[:2])
    head = nn.Linear(*work.widths[1:])
    adam = torch.optim.Adam([*cell.parameters(), *head.parameters()], 1e-3, fused=True)

    def forward(rows: list[np.ndarray]) -> torch.Tensor:
        if len(set(work.lengths)) == 1:
            batch = torch.from_numpy(np.stack(rows, axis=1))
        else:
            batch = nn.utils.rnn.pack_sequence([*map(torch.from_numpy, rows)], enforce_sorted=False)
        _, state = cell(batch)
        return head((state[0] if work.cell == "LSTM" else state)[0])

    for _ in range(work.epochs):
        for rows in np.random.default_rng(0).permutation(work.rows).reshape(-1, work.batch_size):
            adam.zero_grad()
            nn.functional.cross_entropy(forward([X[row] for row in rows]), torch.from_numpy(y[rows])).backward()
            adam.step()
    return torch.inference_mode()(lambda rows: forward(rows).numpy().argmax(1))


def lstm_step(inward, onward, state: tuple) -> tuple:
    from jax import nn, numpy

    enter, keep, candidate, show = numpy.split(inward + onward, 4, axis=1)
    memory = nn.sigmoid(keep) * state[1] + nn.sigmoid(enter) * nn.tanh(candidate)
    return nn.sigmoid(show) * nn.tanh(memory), memory


def gru_step(inward, onward, state: tuple) -> tuple:
    from jax import nn

    units = state[0].shape[1]
    gates = nn.sigmoid(inward[:, :-units] + onward[:, :-units])
    candidate = nn.tanh(inward[:, -units:] + gates[:, :units] * onward[:, -units:])
    return (candidate + gates[:, units:] * (state[0] - candidate),)


@cache
def jax_scores(step: Callable, states: int, is_padded: bool) -> Callable:
    """A padded sequence has zeros after its end, where its state stands still."""
    from jax import lax, numpy

    def scores(layers, rows):
        (W, b), (U, c), (head, biases) = layers

        def advance(state, at_step):
            inward, is_real = at_step
            new = step(inward, state[0] @ U + c, state)
            return tuple(map(partial(numpy.where, is_real), new, state)) if is_padded else new, None

        steps = rows.swapaxes(0, 1)
        start = (numpy.zeros((len(rows), len(U))),) * states
        return lax.scan(advance, start, (steps @ W + b, steps[..., :1] != 0))[0][0] @ head + biases

    return scores


def with_jax(work: Signals, X: list[np.ndarray], y: np.ndarray) -> Predictor:
    """Its shapes are fixed, so every sequence is padded to the longest."""
    channels, units, classes = work.widths
    step, gates, states = (lstm_step, 4, 2) if work.cell == "LSTM" else (gru_step, 3, 1)

    def padded(rows: list[np.ndarray]) -> np.ndarray:
        block = np.zeros((len(rows), max(work.lengths), channels), np.float32)
        for target, row in zip(block, rows, strict=True):
            target[: len(row)] = row
        return block

    shapes = (channels, gates * units), (units, gates * units), (units, classes)
    predict = peers.with_jax(work, padded(X), y, jax_scores(step, states, len(set(work.lengths)) > 1), shapes)
    return lambda rows: predict(padded(rows))


class Train(Measured):
    param_names = ("workload", "device")
    params = (list(SIGNALS), DEVICES)

    def setup(self, workload, device):
        self.prepare(with_backjit, SIGNALS[workload], device=device)


class Calls:
    def setup(self):
        import backjit as bj

        work = SIGNALS["unequal-lstm"]
        self.X, self.y = work.data()
        self.model = trained(work, self.X, self.y)
        self.stream = self.model.stream()
        self.step = self.X[0][None, :1]
        self.long = np.zeros((4, 20_000, 10), np.float32)
        self.words = np.random.default_rng(0).integers(200_000, size=(2_000, 21))
        self.tagger = [bj.Embedding(200_000, 16), bj.GRU(32, sequences=True), bj.Dense(2)]
        for call in (self.time_predict_many, self.time_stream_step, self.time_truncated, self.time_embedding):
            call()

    def time_predict_one(self):
        self.model.predict(self.X[:1])

    def time_predict_many(self):
        self.model.predict(self.X)

    def time_stream_step(self):
        self.stream.predict(self.step)

    def time_truncated(self):
        trained(SIGNALS["unequal-lstm"], self.long, self.y[:4], classes=range(5), truncate=50)

    def time_embedding(self):
        import backjit as bj

        bj.train(self.tagger, self.words, self.words % 2, loss="cross_entropy", optimizer=bj.SGD(0.1), epochs=1)


def stream_steps() -> dict[str, Callable[[], object]]:
    """One step of a 64-unit LSTM and its head, from a NumPy array to NumPy's scores."""
    import torch

    work = SIGNALS["unequal-lstm"]
    X, y = work.data()
    step = X[0][None, :1]
    head = torch.nn.Linear(*work.widths[1:]).requires_grad_(False)
    layer = torch.nn.LSTM(*work.widths[:2]).requires_grad_(False)
    cell = torch.nn.LSTMCell(*work.widths[:2]).requires_grad_(False)
    states = {}

    def by_layer() -> np.ndarray:
        outputs, states["layer"] = layer(torch.from_numpy(step), states.get("layer"))
        return head(outputs).numpy()

    def by_cell() -> np.ndarray:
        states["cell"] = cell(torch.from_numpy(step[0]), states.get("cell"))
        return head(states["cell"][0]).numpy()

    return {
        "nn.LSTM": by_layer,
        "nn.LSTMCell": by_cell,
        "backjit": partial(trained(work, X, y).stream().decision_function, step),
    }


if __name__ == "__main__":
    import torch

    torch.set_num_threads(1)
    steps = stream_steps()
    with torch.inference_mode():
        turns = [[timeit.timeit(step, number=1000) for step in steps.values()] for _ in range(9)]
    for name, seconds in zip(steps, np.min(turns, axis=0), strict=True):
        print(f"a stream's step, {name}: {seconds * 1e3:.1f} µs")
