"""An epoch over chunks. One is learned from in a worker thread while the next is fetched.

The user's function runs in the caller's thread, since a database's cursor, say, may work in no other.
"""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context

import numpy as np
from numpy.typing import NDArray

from backjit.data.chunks import in_chunk
from backjit.data.dataset import Dataset, naming_bad_values
from backjit.learning.chunks.feed import Feed
from backjit.learning.progress import Progress
from backjit.learning.trainer import Trainer, orders_of


class ChunkTrainer(Trainer):
    """Its `data` is a recent chunk, by which divergence is judged."""

    feed: Feed

    @property
    def takes_turns(self) -> bool:
        return True

    def learn_epochs(self, progress: Progress) -> NDArray[np.float64]:
        totals = np.zeros((1, self.learner.traits.totals))
        expected_rows = self.feed.known_size.rows if self.feed.known_size else 0
        self.rows = 0
        stopped = threading.Event()
        learning: Future[None] | None = None
        with ThreadPoolExecutor(1) as worker:
            try:
                for number, data in self.feed.epoch():
                    if learning is not None:
                        learning.result()
                        fraction = min(0.99, self.rows / expected_rows) if expected_rows else 0
                        progress.show(self.epochs_done + fraction, self.learner.metadata.history)
                    learning = worker.submit(copy_context().run, self._learn_chunk, number, data, totals, stopped)
                if learning is None:
                    raise ValueError("X yielded no rows to learn from: all have a weight of zero, or are held out")
                learning.result()
            finally:
                stopped.set()
        return totals

    def merit(self) -> float:
        if self._stopping.keeps_best or not self.epochs_done:
            return super().merit()
        return -float(self.learner.metadata.history[self.learner.traits.loss_name][-1])

    def _learn_chunk(self, number: int, data: Dataset, totals: NDArray[np.float64], stopped: threading.Event) -> None:
        learner = self.learner
        with in_chunk(number), naming_bad_values(data, learner.setup.dtype):
            data = learner.prepare(data)
            if 2 * len(data) >= len(self.data) or not self.rows:  # a few rows would be a poor judge
                self.use_data(data)
            self._divergence.floor = max(self._divergence.floor, learner.baseline_loss(data))
            self.rows += len(data)
            # The step's number gives each chunk of each epoch an order of its own.
            order = orders_of(learner.metadata.batching, data, learner.engine.steps, 1, len(data))
            for _ in learner.learn(data, order, totals):
                if stopped.is_set():
                    return
                self._check(totals)
