"""`predict` beside ONNX Runtime on backjit's own export of the same model: python -m benchmarks.serving"""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter, sleep

import numpy as np

ROWS = (1, 16, 1000)


def nets() -> dict[str, tuple[list, tuple[int, ...]]]:
    import backjit as bj

    pooled = [bj.Conv2D(16, 3, "relu"), bj.MaxPool2D(2), bj.Conv2D(32, 3, "relu"), bj.MaxPool2D(2)]
    normalised = [bj.Conv2D(32, 3, padding="same"), bj.BatchNorm(), bj.Activation("relu")]
    return {
        "dense": ([bj.Dense(100, "relu"), bj.Dense(50, "relu")], (40,)),
        "convolutional": ([*pooled, bj.Flatten(), bj.Dense(128, "relu")], (28, 28, 1)),
        "residual": ([*normalised, bj.Residual(normalised * 2), bj.GlobalAvgPool()], (32, 32, 3)),
        "LSTM": ([bj.LSTM(64)], (50, 8)),
        "wide LSTM": ([bj.LSTM(256)], (40, 64)),
    }


def trained(name: str) -> tuple[object, np.ndarray]:
    import backjit as bj

    layers, shape = nets()[name]
    X = np.random.default_rng(0).standard_normal((max(ROWS), *shape), np.float32)
    return bj.train([*layers, bj.Dense(10)], X[:100], np.arange(100) % 10, loss="cross_entropy", epochs=1), X


class Predict:
    param_names = ("net", "rows")
    params = (["dense", "convolutional", "LSTM"], [1, 1000])

    def setup(self, net, rows):
        self.model, X = trained(net)
        self.X = X[:rows]
        self.model.predict(self.X)

    def time_predict(self, *_):
        self.model.predict(self.X)


def seconds_for(call: Callable[[], object]) -> float:
    """The mean over about 30 ms."""
    sleep(0.05)  # the last contender's threads spin for a while
    call()
    start = perf_counter()
    calls = 0
    while (seconds := perf_counter() - start) < 0.03:
        call()
        calls += 1
    return seconds / calls


if __name__ == "__main__":
    import onnxruntime

    print("| net | rows | ONNX Runtime | backjit | speed-up |\n| --- | ---: | ---: | ---: | ---: |")
    for name in nets():
        model, X = trained(name)
        sessions = []
        with tempfile.TemporaryDirectory() as folder:
            model.to_onnx(path := Path(folder, "model.onnx"))
            for threads in (1, os.cpu_count()):
                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = threads
                sessions.append(onnxruntime.InferenceSession(path, options))
        for rows in ROWS:
            calls = [partial(session.run, ["prediction"], {"X": X[:rows]}) for session in sessions]
            turns = [[seconds_for(call) for call in (*calls, partial(model.predict, X[:rows]))] for _ in range(5)]
            *theirs, ours = np.min(turns, axis=0) * 1e6
            print(f"| {name} | {rows:,} | {min(theirs):,.0f} µs | {ours:,.0f} µs | {min(theirs) / ours:.1f}x |")
