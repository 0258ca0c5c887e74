"""asv: time, peak memory and accuracy of networks. Each `setup` makes one call, so that compilation is not timed."""

from dataclasses import replace

from sklearn.datasets import load_digits

import backjit as bj
from backjit.activations import ACTIVATIONS

from .workloads import WORKLOADS, Workload, with_backjit


class Timed:
    """One call of `fit` is the thing measured."""

    number, repeat, rounds, warmup_time = 1, 7, 2, 0

    def prepare(self, work: Workload, **options: object) -> None:
        self.X, self.y = work.data()
        self.fit = lambda: with_backjit(work, self.X, self.y, **options)
        self.predict = self.fit()


class Train(Timed):
    param_names, params = ("workload", "threads"), (list(WORKLOADS), [1, None])

    def setup(self, workload, threads):
        self.prepare(WORKLOADS[workload], threads=threads)

    def time_train(self, *_):
        self.fit()


class Outcome(Timed):
    param_names, params = ("workload",), (list(WORKLOADS),)

    def setup(self, workload):
        self.prepare(WORKLOADS[workload])

    def peakmem_train(self, _):
        self.fit()

    def track_training_accuracy(self, _):
        return float((self.predict(self.X) == self.y).mean())


class Variants(Timed):
    """One change at a time to a plain ReLU network under Adam."""

    changes = {  # noqa: RUF012
        **{name: {"activation": name} for name in ACTIVATIONS},
        "sgd": {"optimizer": bj.SGD(0.01)},
        "nesterov": {"optimizer": bj.SGD(0.01, 0.9, nesterov=True)},
        "float64": {"dtype": "float64"},
        "full batch": {"batch_size": "full"},
    }
    param_names, params = ("change",), (list(changes),)

    def setup(self, change):
        self.prepare(replace(WORKLOADS["table"], rows=5120, epochs=1), threads=1, **self.changes[change])

    def time_train(self, _):
        self.fit()


class Predict:
    param_names, params = ("rows",), ([1, 100, 100_000],)

    def setup(self, rows):
        work = Workload(100_000, (64, 128, 128, 10), 128, 0)
        X, y = work.data()
        self.predict, self.rows = with_backjit(work, X, y), X[:rows]
        self.predict(self.rows)

    def time_predict(self, _):
        self.predict(self.rows)


def track_digits_test_accuracy():
    X, y = load_digits(return_X_y=True)
    model = bj.train([bj.Dense(100, "relu"), bj.Dense(10)], X[::2] / 16, y[::2], loss="cross_entropy", epochs=50)
    return model.score(X[1::2] / 16, y[1::2])
