"""The fast path of `update`, for a few plain rows: copy them to where a waiting job will find them, and run it."""

from typing import Any

import numpy as np

from backjit.data.dataset import Dataset
from backjit.learning.fast_predict import MOST_NUMBERS, MOST_ROWS
from backjit.learning.learner import Learner, StreamLimits
from backjit.scaling import SETTLED_ROWS

LARGEST_TARGET = 1e18
"""Its square still fits in float32."""


class FastUpdate:
    """It explains nothing. Whatever is unusual, it returns False, and the caller starts again with every check."""

    def __init__(self, learner: Learner) -> None:
        metadata = learner.metadata
        spec = metadata.spec
        dtype = learner.setup.dtype
        self._metadata = metadata
        self._width = learner.inputs.width
        self._most_rows = rows = max(1, min(MOST_ROWS, MOST_NUMBERS // self._width))
        inputs = np.zeros((rows, self._width))
        weights = np.full(rows, 1 / metadata.weighting.mean, dtype)
        self._first_rows = [inputs[:count] for count in range(rows + 1)]
        self._classes = None
        """Each label's class number, and the weight of a row that has it."""
        if spec.classes is None:
            self._targets = np.zeros((rows, spec.outputs), dtype)
        else:
            factors = (metadata.weighting.of_classes(spec.classes) / metadata.weighting.mean).tolist()
            labels = enumerate(spec.classes.tolist())
            self._classes = {label: (number, factors[number]) for number, label in labels if factors[number]}
            self._targets = np.zeros(rows, np.int32)
            self._label_slots = self._targets.data
            self._weight_slots = weights.data
        data = Dataset(spec, inputs, self._targets, weights)
        self._step = learner.engine.online_step(data, metadata.batching.rows_in_batch(MOST_ROWS))
        self._scaler = metadata.scaler
        if self._scaler is not None:
            self._absorb = self._scaler.absorbing(inputs, weights)

    def learn(self, X: Any, y: Any, limits: StreamLimits) -> bool:
        if type(X) is list:
            try:
                X = np.array(X)
            except ValueError:
                return False
        if self._step is None or type(X) is not np.ndarray or X.ndim != 2 or X.dtype.char not in "fd?bBhHiIlLqQ":
            return False
        rows, width = X.shape
        if width != self._width or not 0 < rows <= self._most_rows or not self._write_targets(y, rows):
            return False
        self._first_rows[rows][...] = X
        scaler = self._scaler
        if scaler is not None and scaler.rows < SETTLED_ROWS:
            scaler.rows += rows
            if scaler.channels or not self._absorb(rows):
                return False
        self._metadata.converged = False
        return self._step(rows, limits.most_loss, limits.most_size)

    def _write_targets(self, y: Any, rows: int) -> bool:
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
                if len(numbers) != outputs or not max(map(abs, numbers)) < LARGEST_TARGET:
                    return False
                self._targets[row] = numbers
        except (KeyError, TypeError):
            return False
        return True
