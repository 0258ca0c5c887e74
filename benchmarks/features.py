"""asv: tables, estimators, calls on a trained model, chunks and executors."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import backjit as bj
from backjit import sklearn

from .timing import DEVICES, Measured, Timed
from .workloads import WORKLOADS, Workload, with_backjit


class Table(Workload):
    def data(self) -> tuple[pd.DataFrame, np.ndarray]:
        X, y = super().data()
        rows = np.arange(self.rows)
        frame = pd.DataFrame(np.where(X > 2, np.nan, X))
        return frame.assign(shop=(rows % 50).astype(str), day=rows.astype("M8[h]").astype("M8[s]")), y


class TrainMlp(Measured):
    param_names = ("rows", "device")
    params = ([200, 10_000], DEVICES)

    def setup(self, rows, device):
        self.prepare(lambda _, X, y: bj.train_mlp(X, y, device=device).predict, Table(rows, (12, 3), 0, 0))

    def time_predict(self, *_):
        self.predict(self.X)

    def time_predict_one_row(self, *_):
        self.predict(self.X[:1])

    def time_importances(self, *_):
        self.predict.__self__.importances(self.X, self.y, repeats=1)


class Estimators(Measured):
    param_names = "estimator", "workload", "device"
    params = ["Perceptron", "MLPClassifier"], ["tiny", "table"], DEVICES

    def setup(self, name, workload, device):
        warnings.simplefilter("ignore")
        self.estimator = getattr(sklearn, name)(max_iter=WORKLOADS[workload].epochs, random_state=0, device=device)
        self.prepare(lambda _, X, y: self.estimator.fit(X, y).predict, WORKLOADS[workload])

    def time_predict(self, *_):
        self.predict(self.X)

    def time_partial_fit(self, *_):
        self.estimator.partial_fit(self.X[:32], self.y[:32])


class Stored(Timed):
    param_names = ("workload", "device")
    params = (["tiny", "wide"], DEVICES)

    def setup(self, workload, device):
        self.folder = TemporaryDirectory()  # first, since asv also tears down a case that it skips
        self.prepare(with_backjit, WORKLOADS[workload], epochs=1, device=device)
        self.model = self.predict.__self__
        self.path = Path(self.folder.name, "model")
        self.model.save(self.path)

    def teardown(self, *_):
        self.folder.cleanup()

    def time_save(self, *_):
        self.model.save(self.path)

    def time_load(self, _, device):
        bj.load(self.path, device=device)

    def time_to_onnx(self, *_):
        self.model.to_onnx(self.path.with_suffix(".onnx"))

    def time_resume(self, *_):
        self.model.resume(self.X, self.y, 1)

    def time_transform(self, *_):
        self.model.transform(self.X)

    def time_gradients(self, *_):
        self.model.gradients(self.X, self.y)

    def time_jacobian(self, *_):
        self.model.jacobian(self.X[:256])

    def time_fine_tune(self, *_):
        self.model.fine_tune(self.X, self.y, frozen=len(self.model.layers) - 1, epochs=1)


class Chunks(Timed):
    """A function that yields an array in pieces. `networks.Train` has the same work on the whole array."""

    param_names = ("rows", "device")
    params = ([256, 6400], DEVICES)

    def setup(self, rows, device):
        def in_chunks(work, X, y):
            pieces = [(X[first : first + rows], y[first : first + rows]) for first in range(0, len(X), rows)]
            return with_backjit(work, lambda: iter(pieces), None, device=device)

        self.prepare(in_chunks, WORKLOADS["table"])

    def time_train(self, *_):
        self.fit()

    def peakmem_train(self, *_):
        self.fit()


class Executor(Timed):
    def setup(self):
        self.prepare(self._sweep, WORKLOADS["small"])

    @staticmethod
    def _sweep(_, X, y):
        with ThreadPoolExecutor(2) as pool:
            runs = [{"seed": seed} for seed in range(16)]
            bj.train_many([bj.Dense(32, "relu"), bj.Dense(10)], X, y, runs, loss="cross_entropy", executor=pool)

    def time_sweep(self):
        self.fit()


class Ranks(Timed):
    """A rank's two half steps, with sums over one rank. `benchmarks.mpi.ranks` times real ranks."""

    param_names = ("device",)
    params = (DEVICES,)

    def setup(self, device):
        from backjit.data.dataset import make_dataset

        self.prepare(with_backjit, WORKLOADS["table"], epochs=1, device=device)
        self.learner = learner = self.predict.__self__._versions.read(lambda learner: learner.copy())
        self.data = make_dataset(self.X, self.y, learner.spec, learner.setup.dtype)
        self.time_epoch(device)

    def time_epoch(self, _):
        from backjit.utils.communicator import SINGLE_PROCESS

        self.learner.learn_across(SINGLE_PROCESS, self.data, np.arange(len(self.y)), sync_every=1)
