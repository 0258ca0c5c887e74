"""Online learning: one pass over each chunk as it comes, all or nothing."""

import math
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from backjit.cpu.shuffle import shuffled
from backjit.data.dataset import Dataset, make_dataset, naming_bad_values
from backjit.data.sparse import SparseRows
from backjit.learners.base import Learner
from backjit.learners.divergence import AT_THE_END, ON_THE_WAY, Watch
from backjit.scaling import SETTLED_ROWS, Scaler

TRAY_ROWS = 64
TRAY_NUMBERS = 1 << 15
"""A chunk up to these sizes takes the short way."""
LARGE_CHUNK = 4096
"""After more rows than this, buffers are freed: making them again is nothing beside the work."""


class Stream:
    """A chunk's own loss can hide a blow-up, since one huge step fits one row. So the weights' size is bounded too."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._floor = 1.0
        self._start_size = max(1.0, learner.engine.largest())
        self._tray: Tray | None = None
        self._suits_tray = False  # whether the last chunk did
        self._most_loss = self._most_size = 0.0

    def update(self, X: Any, y: Any, sample_weight: Any) -> None:
        tray = self._tray
        if tray is None or sample_weight is not None or not tray.serve(X, y, self._most_loss, self._most_size):
            self.learn(X, y, sample_weight)
            if self._tray is None and self._suits_tray:
                self._tray = Tray(self._learner)

    def learn(self, X: Any, y: Any, sample_weight: Any, shuffle: bool = False) -> float | None:
        """The careful way. It returns the rows' mean loss, or None if none of them has any weight."""
        learner = self._learner
        memory = self._learner.memory
        data = make_dataset(
            learner.read(X), y, memory.meaning.with_classes_of, learner.dtype, sample_weight, may_be_empty=True
        )
        if not len(data := memory.weighting.apply(data, learner.dtype)):
            return None
        learner.require_room_for(len(data))
        if shuffle and len(data) > learner.batch_size(len(data)):
            data = replace(data, kept=data.rows_at(shuffled(len(data), memory.course.seed, learner.engine.steps, 1)[0]))
        with ExitStack() as undo:
            if data.meaning is not memory.meaning:
                undo.callback(setattr, memory, "meaning", memory.meaning)
                undo.callback(setattr, learner, "engine", learner.engine)
                self._tray = None
                learner.grow(data.meaning)
            if (scaler := memory.scaler) is not None and scaler.rows < SETTLED_ROWS:
                undo.callback(scaler.restorer(data.inputs if learner.keeps_sparse else None))
                for piece in learner.pieces(data):
                    scaler.absorb(piece)
            data = learner.prepared(data)
            undo.callback(learner.engine.restore, before := learner.engine.checkpoint(data.inputs))
            loss = self._learn(data, before)
            undo.pop_all()
        memory.converged = False
        plain_targets = data.labelled or (data.meaning.task, data.meaning.link) == ("regression", "identity")
        self._suits_tray = plain_targets and len(data) <= TRAY_ROWS and not isinstance(data.inputs, SparseRows)
        return loss

    def _learn(self, data: Dataset, before: Any) -> float:
        learner = self._learner
        engine = self._learner.engine
        totals = np.zeros((1, self._learner.total_count))
        floor = max(self._floor, learner.blank_loss(data))
        watch = Watch(learner, data, floor, lambda: engine.restore(before))
        with naming_bad_values(data, learner.dtype):
            for piece in learner.pieces(data):
                for _ in learner.learn(piece, piece.rows_at(np.arange(len(piece), dtype=np.int64))[None], totals):
                    pass
            watch.check_end([loss := float(totals[0, -1]) / len(data)], lambda _: "this update")
        if not self._most_loss:  # only the stream's start counts as untrained, or the bounds would rise with a blow-up
            floor = watch.floor
        most_size = float(np.finfo(learner.dtype).max)
        if learner.can_diverge:  # sound weights grow by less than 1 a step
            most_size = min(most_size, ON_THE_WAY * max(self._start_size, math.sqrt(floor)) + engine.steps)
            if not (size := engine.largest(data.inputs)) <= most_size:
                watch.blame_rate("this update", f"a weight reached {size:.3g}")
        if not math.isfinite(engine.largest(data.inputs, whole_state=True)):
            raise ValueError(f"X or y holds numbers so large that the optimiser's sums overflow {learner.dtype}")
        self._floor = floor
        self._most_loss = AT_THE_END * floor
        self._most_size = most_size
        if len(data) > LARGE_CHUNK:
            engine.rest()
        return loss


class Tray:
    """The short way for a few plain rows: copy them to where a waiting job will find them, and run it.

    It explains nothing. Whatever is unusual, it leaves the model alone and returns False, for the careful way to judge.
    """

    def __init__(self, learner: Learner) -> None:
        memory = learner.memory
        width = learner.width
        meaning = memory.meaning
        self._memory = memory
        self._width = width
        self._most_rows = rows = max(1, min(TRAY_ROWS, TRAY_NUMBERS // width))
        self._inputs = np.zeros((rows, width))
        self._fronts = [self._inputs[:count] for count in range(rows + 1)]
        self._weights = np.full(rows, 1 / memory.weighting.mean, learner.dtype)
        if meaning.classes is None:
            self._classes = None
            self._targets = np.zeros((rows, meaning.outputs), learner.dtype)
        else:
            factors = (memory.weighting.of_classes(meaning.classes) / memory.weighting.mean).tolist()
            pairs = zip(meaning.classes.tolist(), enumerate(factors), strict=True)
            self._classes = {label: pair for label, pair in pairs if pair[1]}
            self._targets = np.zeros(rows, np.int32)
            self._label_slots = self._targets.data
            self._weight_slots = self._weights.data
        self._feed = learner.engine.feeder(
            Dataset(meaning, self._inputs, self._targets, self._weights), learner.batch_size(TRAY_ROWS)
        )
        self._scaler = memory.scaler
        if self._scaler is not None:
            self._absorb = self._scaler.absorbing(self._inputs, self._weights)
            self._statistics = self._scaler.table.copy()

    def serve(self, X: Any, y: Any, most_loss: float, most_size: float) -> bool:
        if type(X) is list:
            try:
                X = np.array(X)
            except ValueError:
                return False
        if type(X) is not np.ndarray or X.ndim != 2 or X.dtype.char not in "fd?bBhHiIlLqQ":
            return False
        rows, width = X.shape
        if width != self._width or not 0 < rows <= self._most_rows or not self._lay_targets(y, rows):
            return False
        self._fronts[rows][...] = X
        if (scaler := self._scaler) is not None and scaler.rows < SETTLED_ROWS:
            sound = not scaler.channels and self._feed_and_rescale(scaler, rows, most_loss, most_size)
        else:
            sound = self._feed(rows, most_loss, most_size)
        self._memory.converged &= not sound
        return sound

    def _lay_targets(self, y: Any, rows: int) -> bool:
        if type(y) is np.ndarray and y.ndim:
            y = y.tolist()
        if type(y) is not list or len(y) != rows:
            return False
        try:
            if self._classes is not None:
                for row, label in enumerate(y):
                    self._label_slots[row], self._weight_slots[row] = self._classes[label]
                return True
            outputs = self._targets.shape[1]
            for row, target in enumerate(y):
                numbers = target if type(target) is list else [target]
                if len(numbers) != outputs or not max(map(abs, numbers)) < 1e18:
                    return False
                self._targets[row] = numbers
        except (KeyError, TypeError):
            return False
        return True

    def _feed_and_rescale(self, scaler: Scaler, rows: int, most_loss: float, most_size: float) -> bool:
        self._statistics[...] = scaler.table
        sound = False
        try:
            sound = self._absorb(rows) and self._feed(rows, most_loss, most_size)
        finally:
            if sound:
                scaler.rows += rows
            else:
                scaler.table[...] = self._statistics
        return sound
