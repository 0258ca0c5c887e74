"""The rows that `validation=0.1` holds out of a stream, gathered in bounded memory."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset, require_finite_rows
from backjit.data.sequences import Sequences
from backjit.data.sparse import SparseRows

MOST_NUMBERS = 1 << 23
"""Where the held rows have more numbers than this, an even sample of them is measured."""


class _Part(NamedTuple):
    X: Any
    y: Any
    weights: NDArray[np.float64]
    draws: NDArray[np.float64]

    def below(self, limit: float) -> "_Part":
        rows = np.flatnonzero(self.draws < limit)
        return _Part(*([own[row] for row in rows] if isinstance(own, list) else own[rows] for own in self))  # type: ignore[arg-type]


class HeldRows:
    def __init__(self, share: float) -> None:
        self._share = share
        self._limit = share
        self._parts: list[_Part] = []
        self._numbers = 0.0

    def add(self, data: Dataset, draws: NDArray[np.float64]) -> None:
        places = np.flatnonzero(draws < self._limit)
        if not len(places):
            return
        own = replace(data, kept=data.rows_at(places))
        require_finite_rows(own.inputs, np.dtype(np.float64), own.kept)
        X, y = own.as_given()
        if isinstance(own.inputs, Sequences):  # another chunk's may have other lengths
            X = list(X)
            y = y if own.targets_per_row is None else list(y)
        weights = own.mean_weights()
        self._parts.append(_Part(X, y, np.ones(len(own)) if weights is None else weights[own.kept], draws[places]))
        self._numbers += len(own) * (_numbers_in_a_row(data) + 4)
        while self._numbers > MOST_NUMBERS:
            self._limit /= 2
            self._numbers /= 2
            self._parts = [part.below(self._limit) for part in self._parts if part.draws.min() < self._limit]

    def as_given(self) -> tuple[Any, ...]:
        """(X, y, sample_weight)"""
        if not self._parts:
            raise ValueError(f"validation={self._share:g} holds none of the rows out: raise it, or pass (X, y)")
        X, y, weights, _ = map(_joined, zip(*self._parts, strict=True))
        return X, y, weights


def _numbers_in_a_row(data: Dataset) -> float:
    X = data.inputs
    if isinstance(X, SparseRows):
        return 2 * len(X.values) / len(X)
    return float(X.lengths.mean() * X.shape[1]) if isinstance(X, Sequences) else X.shape[1]


def _joined(parts: tuple[Any, ...]) -> Any:
    if isinstance(parts[0], list):
        return [item for part in parts for item in part]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    from scipy.sparse import vstack

    return vstack(parts)
