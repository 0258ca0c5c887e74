"""Scaling of the input's columns. A model remembers it, so that users always pass raw rows."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.kernels.scans import CENTRE, FACTOR, ROUNDING, SQUARES, WEIGHT, absorber
from backjit.cpu.memory import address
from backjit.data.chunks import in_chunk
from backjit.data.dataset import Dataset, evenly_spaced, of_rows, raise_bad_value, require_finite_rows
from backjit.data.sampling import order_by_content
from backjit.data.sequences import Sequences, spans
from backjit.data.sparse import SparseRows
from backjit.utils.communicator import SINGLE_PROCESS, Communicator
from backjit.utils.limits import require_memory

SCALINGS = ("standard", "robust")
SETTLED_ROWS = 1000
"""In a stream, the statistics keep learning until they have seen this many rows."""
NUMBERS_AT_ONCE = 1 << 22
QUARTILE_ROWS = 20_000
"""Quartiles come from at most this many rows."""
NORMAL_IQR = 1.3489795


@dataclass
class Scaler:
    """x becomes (x − centre)·factor. Sparse rows are not centred: a column's non-zeros get a root mean square of 1."""

    kind: str
    table: NDArray[np.float64]  # (4, width), as in `cpu.kernels.scans`. Engines read it, so it changes only in place.
    rows: int = 0
    centred: bool = True  # else a column gets a root mean square of 1
    channels: int = 0  # an image's, whose pixels share their statistics

    @classmethod
    def blank(cls, kind: str, width: int, centred: bool = True) -> "Scaler":
        require_memory(4 * 8 * width, f"the scaling of {width:,} columns")
        table = np.zeros((4, width))
        table[FACTOR] = 1
        return cls(kind, table, centred=centred)

    @property
    def is_settled(self) -> bool:
        """Whether updates leave it as it is."""
        return self.rows >= SETTLED_ROWS

    @property
    def centres(self) -> NDArray[np.float64]:
        return self.table[CENTRE, :]

    @property
    def factors(self) -> NDArray[np.float64]:
        return self.table[FACTOR, :]

    @property
    def _quartile_rows(self) -> int:
        """Each pixel counts as a row."""
        return min(QUARTILE_ROWS, max(200, NUMBERS_AT_ONCE // self.table.shape[1])) if self.channels else QUARTILE_ROWS

    def absorb(self, data: Dataset, comm: Communicator = SINGLE_PROCESS) -> None:
        """Learn from these rows, each by its weight. The scalers of several ranks must start blank."""
        X = data.inputs
        row_weights = data.mean_weights()
        weights = of_rows(row_weights, data.kept)
        if isinstance(X, Sequences):
            self._absorb_steps(X, data.kept, row_weights)
        elif isinstance(X, SparseRows):
            require_finite_rows(X, np.dtype(np.float64))
            self._absorb_sparse(X if data.kept is None else X.take(data.kept), weights)
        else:
            step = max(1, NUMBERS_AT_ONCE // X.shape[1])
            for places in (slice(start, start + step) for start in range(0, len(data), step)):
                part = X[places if data.kept is None else data.kept[places]]
                self.absorbing(part, None if weights is None else weights[places])(len(part))
        if not np.isfinite(self.table[SQUARES, _columns_in(X) if isinstance(X, SparseRows) else slice(None)]).all():
            raise_bad_value(X, np.dtype(np.float64), data.kept)
        rows = comm.total(len(data))
        if comm.size > 1:
            self.table[...] = _pooled(np.array(comm.gather(self.table)))
        if self.kind == "robust" and self.centred and not self.rows and not isinstance(X, SparseRows):
            sample = _fair_sample(data, -(-self._quartile_rows * len(data) // rows))
            self._use_quartiles(np.concatenate(comm.gather(sample)))
        elif self.channels:
            self._pool_pixels()
        self.rows += rows

    def absorb_chunks(self, chunks: Iterable[tuple[int, Dataset]]) -> None:
        """`absorb` for a blank scaler, from numbered chunks. Quartiles come from an even sample of them all."""
        plain = replace(self, kind="standard")
        samples: list[NDArray[Any]] = []
        share = 1.0
        for number, data in chunks:
            with in_chunk(number):
                plain.absorb(data)
            if self.kind == "robust" and not isinstance(data.inputs, SparseRows):
                steps = (
                    of_rows(data.inputs.lengths, data.kept).sum() if isinstance(data.inputs, Sequences) else len(data)
                )
                samples.append(_fair_sample(data, math.ceil(share * steps)))
                while sum(map(len, samples)) > self._quartile_rows:
                    samples = [np.concatenate(samples)[::2]]
                    share /= 2
        self.rows = plain.rows
        if samples:
            self._use_quartiles(np.concatenate(samples))

    def settle(self) -> None:
        self.rows = max(self.rows, SETTLED_ROWS)

    def forget(self) -> None:
        self.table[...] = self.blank(self.kind, self.table.shape[1]).table
        self.rows = 0

    def absorbing(self, X: NDArray[Any], weights: NDArray[Any] | None) -> Callable[[int], bool]:
        """A function that learns from the first rows of X, and tells whether they were finite.

        The caller keeps the arrays alive, and counts the rows.
        """
        kernel = absorber(X.dtype.type, np.float64 if weights is None else weights.dtype.type, self.centred)
        return partial(kernel, address(self.table), X.shape[1], address(X), *X.strides, address(weights))

    def copy(self) -> "Scaler":
        return replace(self, table=self.table.copy())

    def settled_copy(self) -> "Scaler":
        """For a new model that starts from weights which rely on these statistics."""
        scaler = self.copy()
        scaler.settle()
        return scaler

    def copy_from(self, other: "Scaler", columns: NDArray[np.int64] | None = None) -> None:
        """Take what a copy has learned since, from sparse rows with these columns or from any."""
        changed = slice(None) if columns is None else columns
        self.table[:, changed] = other.table[:, changed]
        self.rows = other.rows

    def scale(self, raw: NDArray[Any]) -> NDArray[np.float64]:
        scaled: NDArray[np.float64] = (raw - self.centres) * self.factors
        return scaled

    def unscale(self, scaled: NDArray[Any]) -> NDArray[np.float64]:
        raw: NDArray[np.float64] = scaled / self.factors + self.centres
        return raw

    def fold(self, table: NDArray[Any]) -> NDArray[np.float64]:
        """From weights on scaled rows to weights on raw rows. The biases are the last row."""
        weights = table[:-1] * self.factors[:, None]
        return np.vstack([weights, table[-1] - np.einsum("i,ij", self.centres, weights)])

    def unfold(self, table: NDArray[Any]) -> NDArray[np.float64]:
        return np.vstack([table[:-1] / self.factors[:, None], table[-1] + np.einsum("i,ij", self.centres, table[:-1])])

    def _absorb_steps(self, X: Sequences, rows: NDArray[np.int64] | None, weights: NDArray[Any] | None) -> None:
        for part in X.in_parts(rows):
            steps = X.take(part).packed().steps
            own = None if weights is None else weights[part].repeat(X.lengths[part])
            self.absorbing(steps, own)(len(steps))

    def _absorb_sparse(self, X: SparseRows, weights: NDArray[np.float64] | None) -> None:
        values = X.values.astype(np.float64)
        counts = 1.0 * (values != 0) if weights is None else (values != 0) * weights.repeat(np.diff(X.row_starts))
        squares = self.table[SQUARES]
        totals = self.table[WEIGHT]
        with np.errstate(over="ignore", invalid="ignore"):
            np.add.at(squares, X.columns, counts * values * values)
        np.add.at(totals, X.columns, counts)
        touched = _columns_in(X)
        touched = touched[squares[touched] > 0]
        self.factors[touched] = np.sqrt(totals[touched] / squares[touched])

    def _use_quartiles(self, sample: NDArray[Any]) -> None:
        """The median, and the deviation that the quartiles imply. A column whose quartiles meet keeps its own."""
        whole = self.table
        if self.channels:
            self._pool_pixels()
            sample = sample.reshape(-1, self.channels)
            whole = whole[:, : self.channels]
        step = max(1, NUMBERS_AT_ONCE // len(sample))
        for start in range(0, sample.shape[1], step):
            table = whole[:, start : start + step]
            low, table[CENTRE], high = np.quantile(
                sample[:, start : start + step].astype(float), [0.25, 0.5, 0.75], axis=0
            )
            apart = high - low > ROUNDING * np.abs(table[CENTRE])
            np.divide(NORMAL_IQR, high - low, out=table[FACTOR], where=apart)
            np.divide(table[WEIGHT], table[FACTOR] ** 2, out=table[SQUARES], where=apart)
        self.table[...] = np.tile(whole, self.table.shape[1] // whole.shape[1])

    def _pool_pixels(self) -> None:
        """Each pixel takes its channel's statistics, which later rows can still be added to."""
        pixels = self.table.reshape(4, -1, self.channels)
        pooled = _pooled(pixels.swapaxes(0, 1))
        pooled[[SQUARES, WEIGHT]] /= pixels.shape[1]
        pixels[...] = pooled[:, None]


def _fair_sample(data: Dataset, count: int) -> NDArray[Any]:
    """At most this many rows, or steps."""
    table: Any = data.inputs
    rows = data.kept
    if isinstance(table, Sequences):
        rows = spans(of_rows(table.firsts, rows), of_rows(table.lengths, rows))
        table = table.steps
    size = len(table if rows is None else rows)
    places = np.arange(size) if size <= count else order_by_content([table], rows)[evenly_spaced(size, count)]
    sample: NDArray[Any] = table[places if rows is None else rows[places]]
    return sample


def _pooled(tables: NDArray[np.float64]) -> NDArray[np.float64]:
    """The statistics of several tables' rows taken together (Chan, Golub and LeVeque, 1979)."""
    table = np.ones(tables.shape[1:])
    weights = tables[:, WEIGHT]
    first = tables[0, CENTRE]
    table[WEIGHT] = total = weights.sum(axis=0)
    table[CENTRE] = centres = first + (weights * (tables[:, CENTRE] - first)).sum(axis=0) / np.where(
        total > 0, total, 1
    )
    table[SQUARES] = squares = (tables[:, SQUARES] + weights * (tables[:, CENTRE] - centres) ** 2).sum(axis=0)
    table[FACTOR] = np.sqrt(
        np.divide(total, squares, out=table[FACTOR], where=squares > total * (ROUNDING * centres) ** 2)
    )
    return table


def _columns_in(X: SparseRows) -> NDArray[Any]:
    """The columns that these rows may use, in no more numbers than they have entries."""
    return X.columns if len(X.columns) < X.shape[1] else np.arange(X.shape[1])
