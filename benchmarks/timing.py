"""What the asv benchmarks share."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable

from .workloads import Workload

DEVICES = ["cpu", "cuda"] if shutil.which("nvidia-smi") else ["cpu"]
"""Each case has a process of its own, so to skip one would still take seconds."""


class Timed:
    """One call of `fit` is the thing measured. `prepare` makes one first, so that compilation is not timed."""

    number = 1
    repeat = 7
    rounds = 2
    warmup_time = 0

    def prepare(self, train: Callable, work: Workload, **options: object) -> None:
        import backjit as bj

        self.X, self.y = work.data()
        self.fit = lambda: train(work, self.X, self.y, **options)
        try:
            self.predict = self.fit()
        except bj.DeviceError as error:
            raise NotImplementedError from error  # asv's sign to skip


class Measured(Timed, ABC):
    """Time, memory and accuracy together, so that none is bought with another. asv skips an abstract class."""

    @abstractmethod
    def setup(self, *parameters): ...

    def time_train(self, *_):
        self.fit()

    def peakmem_train(self, *_):
        self.fit()

    def track_training_accuracy(self, *_):
        return float((self.predict(self.X) == self.y).mean())
