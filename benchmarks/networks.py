"""asv: time, peak memory and accuracy of networks. `python -m benchmarks.networks` gives what each change costs."""

import math
from dataclasses import replace
from functools import partial
from timeit import timeit

import numpy as np
from sklearn.datasets import load_digits

import backjit as bj
from backjit.activations import ACTIVATIONS

from . import many
from .timing import DEVICES, Measured, Timed
from .workloads import DIGITS, OTHERS, WORKLOADS, Workload, with_backjit

CHANGES = {
    **{name: {"activation": name} for name in ACTIVATIONS},
    "sgd": {"optimizer": bj.SGD(0.01)},
    "nesterov": {"optimizer": bj.SGD(0.01, 0.9, nesterov=True)},
    **{kind.__name__: {"optimizer": kind()} for kind in (bj.Adagrad, bj.Adadelta, bj.AdamW, bj.AdaMax, bj.Nadam)},
    "RMSprop": {"optimizer": bj.RMSprop(1e-3)},
    "LBFGS": {"optimizer": bj.LBFGS(), "epochs": 5},
    "schedule": {"optimizer": bj.Adam(bj.schedules.cosine(1e-3))},
    "custom tanh": {"activation": bj.CustomActivation(math.tanh, lambda z: 1 - math.tanh(z) ** 2)},
    **{repr(layer): {"between": [layer]} for layer in (bj.Dropout(0.2), bj.BatchNorm(), bj.LayerNorm())},
    "Residual": {"between": [bj.Residual([bj.LayerNorm()])]},
    "penalties": {"l1": 1e-5, "l2": 1e-4},
    "clip_norm": {"clip_norm": 1},
    "hinge": {"loss": "hinge"},
    "float64": {"dtype": "float64"},
    "bfloat16": {"precision": "bfloat16"},
    "one row a step": {"batch_size": 1, "optimizer": bj.SGD(0.001)},
    "full batch": {"batch_size": "full"},
    "scaling": {"scaling": "standard"},
    "validation": {"validation": 0.1},
    "one thread": {"threads": 1},
}


class Train(Measured):
    param_names = ("workload", "device")
    params = (list(WORKLOADS), DEVICES)

    def setup(self, workload, device):
        self.prepare(with_backjit, WORKLOADS[workload], device=device)


class Variants(Timed):
    """One change at a time to a plain ReLU network under Adam."""

    param_names = ("change", "device")
    params = (list(CHANGES), DEVICES)

    def setup(self, change, device):
        self.prepare(with_backjit, replace(WORKLOADS["table"], rows=5120, epochs=1), device=device, **CHANGES[change])

    def time_train(self, *_):
        self.fit()


class Sparse(Measured):
    param_names = ("device",)
    params = (DEVICES,)

    def setup(self, device):
        self.prepare(with_backjit, OTHERS["sparse"], device=device)


class Many(Timed):
    param_names = ("device",)
    params = (DEVICES,)

    def setup(self, device):
        self.prepare(many.with_backjit, DIGITS, device=device)

    def time_train_many(self, _):
        self.fit()


class Predict(Timed):
    param_names = ("rows", "device")
    params = ([1, 100, 100_000], DEVICES)
    number = 0

    def setup(self, rows, device):
        self.prepare(with_backjit, Workload(100_000, (64, 128, 128, 10), 128, 0), device=device)
        self.predict(self.X[:rows])

    def time_predict(self, rows, _):
        self.predict(self.X[:rows])


def track_digits_test_accuracy():
    X, y = load_digits(return_X_y=True)
    model = bj.train([bj.Dense(100, "relu"), bj.Dense(10)], X[::2] / 16, y[::2], loss="cross_entropy", epochs=50)
    return model.score(X[1::2] / 16, y[1::2])


if __name__ == "__main__":
    work = replace(WORKLOADS["table"], rows=10_240, epochs=1)
    changes = {"none": {}} | CHANGES
    X, y = work.data()
    turns = [
        [timeit(partial(with_backjit, work, X, y, **change), number=1) for change in changes.values()]
        for _ in range(15)
    ]
    best = np.min(turns, axis=0)
    print(*(f"{name}: {ratio:.2f}" for name, ratio in zip(changes, best / best[0], strict=True)), sep="\n")
