"""All that stands between the user's rows and targets and an ensemble's nets."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.arrays import as_numbers
from backjit.data.inputs import as_inputs
from backjit.data.sparse import SparseRows, is_sparse
from backjit.tables.encoding import Encoder
from backjit.tables.schema import Schema, Table
from backjit.tables.trend import Trend


@dataclass(frozen=True)
class Features:
    """Without a schema the rows were sparse. Then they go to the nets as they are, and a missing value is a zero."""

    inputs: int
    schema: Schema | None
    encoder: Encoder | None
    trend: Trend | None = None

    def read(self, X: Any) -> Table | SparseRows:
        return read_sparse(X, self.inputs) if self.schema is None else self.schema.read(X)

    def encode(self, rows: Table | SparseRows, dtype: np.dtype[Any]) -> Any:
        if isinstance(rows, SparseRows):
            return rows.to_scipy()
        assert self.encoder is not None
        return self.encoder.encode(rows, dtype)

    def targets(self, rows: Table | SparseRows, y: Any) -> Any:
        if self.trend is None:
            return y
        if len(y := as_numbers("y", y)) != len(numbers := numbers_of(rows)):
            raise ValueError(f"X has {len(numbers)} rows, but y has {len(y)}")
        if (table := y.reshape(len(y), -1)).shape[1] != len(self.trend.means):
            raise ValueError(f"y has {table.shape[1]} columns, but the model was trained on {len(self.trend.means)}")
        return self.trend.remove(numbers, table)

    def encode_pair(self, dtype: np.dtype[Any], X: Any, y: Any, *rest: Any) -> tuple[Any, ...]:
        return self.encode(rows := self.read(X), dtype), self.targets(rows, y), *rest

    def is_like(self, other: "Features") -> bool:
        """Whether they could have come from the same rows and settings."""
        ours, theirs = (
            (each.inputs, each.schema, each.trend is None, each.encoder and each.encoder.settings)
            for each in (self, other)
        )
        return ours == theirs

    def describe(self) -> list[str]:
        if self.schema is None or self.encoder is None:
            return [f"{self.inputs:,} sparse columns"]
        columns = self.schema.columns
        encoder = self.encoder
        used = Counter(column.kind for column in columns if column.is_used)
        parts = {
            "scaled numbers": encoder.numbers.shape[1],
            "ramps": encoder.ramps.shape[1],
            "flags for missing numbers": len(encoder.gaps),
            "categories": sum(encoder.categories),
        }
        lines = [
            "columns: " + ", ".join(f"{count:,} {kind}" for kind, count in used.items()),
            "features: " + ", ".join(f"{count:,} {name}" for name, count in parts.items() if count),
        ]
        if names := [column.name for column in self.schema.categorical]:
            lines.append(f"read as categories: {names!r:.200}")
        if idle := [column.name for column in columns if not column.is_used]:
            lines.append(f"ignored, since they are empty or no value in them comes twice: {idle!r:.200}")
        return lines + (["the nets learn what a linear trend leaves of the targets"] if self.trend else [])


def read_sparse(X: Any, width: int | None) -> SparseRows:
    from scipy.sparse import csr_array

    rows = as_inputs(X if is_sparse(X) else csr_array(np.asarray(as_inputs(X, width))), width)
    assert isinstance(rows, SparseRows)
    return replace(rows, values=np.where(missing, 0, rows.values)) if (missing := np.isnan(rows.values)).any() else rows


def numbers_of(rows: Table | SparseRows) -> NDArray[Any]:
    """Those that a trend may follow."""
    return np.empty((len(rows), 0)) if isinstance(rows, SparseRows) else rows.numbers
