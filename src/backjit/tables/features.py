"""All that stands between the user's rows and targets and an ensemble's nets."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.arrays import as_numbers
from backjit.data.frames import Columns
from backjit.data.inputs import as_inputs
from backjit.data.sparse import SparseRows, as_sparse_rows
from backjit.scaling import SETTLED_ROWS
from backjit.tables.alarms import usual_ranges, warn_if_unusual
from backjit.tables.encoding import Encoder
from backjit.tables.schema import Schema, Table
from backjit.tables.tasks import as_targets
from backjit.tables.trend import Trend


@dataclass(frozen=True)
class Features:
    """Without a schema the rows were sparse. Then they go to the nets as they are, and a missing value is a zero."""

    inputs: int
    schema: Schema | None
    encoder: Encoder | None
    trend: Trend | None = None
    sparse_names: Columns = None  # of a sparse frame's columns
    rows: int = SETTLED_ROWS  # that the scaling has learned from
    temperature: float | None = None  # what the nets' mean score is divided by. None in format 1, which had none.

    @property
    def names(self) -> Columns:
        return self.sparse_names if self.schema is None else self.schema.names

    @property
    def width(self) -> int:
        """Of the nets' inputs."""
        return self.inputs if self.encoder is None else self.encoder.width

    @property
    def parts(self) -> tuple[Schema, Encoder]:
        """Where the rows were not sparse."""
        assert self.schema is not None
        assert self.encoder is not None
        return self.schema, self.encoder

    @cached_property
    def _usual_ranges(self) -> NDArray[np.float64]:
        return usual_ranges(self.parts[1])

    def read(self, X: Any) -> Table | SparseRows:
        return read_sparse(X, self.inputs, self.sparse_names) if self.schema is None else self.schema.read(X)

    def warn_if_unusual(self, rows: Table | SparseRows) -> None:
        if isinstance(rows, Table) and self.rows > 1:
            warn_if_unusual(rows, *self.parts, self._usual_ranges)

    def encode(self, rows: Table | SparseRows, dtype: np.dtype[Any]) -> Any:
        if isinstance(rows, SparseRows):
            return rows.to_scipy()
        assert self.encoder is not None
        return self.encoder.encode(rows, dtype)

    def targets(self, rows: Table | SparseRows, y: Any) -> Any:
        """As the nets learn them."""
        return y if self.trend is None else self.trend.remove(numbers_of(rows), self.as_amounts(rows, y))

    def as_amounts(self, rows: Table | SparseRows, y: Any) -> Any:
        """A regression's, checked: (rows, outputs)."""
        assert self.trend is not None
        if len(y := as_numbers("y", y)) != len(numbers := numbers_of(rows)):
            raise ValueError(f"X has {len(numbers)} rows, but y has {len(y)}")
        if (table := y.reshape(len(y), -1)).shape[1] != len(self.trend.means):
            raise ValueError(f"y has {table.shape[1]} columns, but the model was trained on {len(self.trend.means)}")
        return table

    def encode_pair(self, dtype: np.dtype[Any], X: Any, y: Any, *rest: Any) -> tuple[Any, ...]:
        return self.encode(rows := self.read(X), dtype), self.targets(rows, as_targets(y)), *rest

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
            "effects": encoder.dense_width - encoder.first_effect,
            "categories": sum(encoder.categories),
            "words": encoder.words,
        }
        lines = [
            "columns: " + ", ".join(f"{count:,} {kind}" for kind, count in used.items()),
            "features: " + ", ".join(f"{count:,} {name}" for name, count in parts.items() if count),
        ]
        if names := [column.name for column in self.schema.categorical]:
            lines.append(f"read as categories: {names!r:.200}")
        if names := [column.name for column in columns if column.words]:
            lines.append(f"read as words: {names!r:.200}")
        if idle := [column.name for column in columns if not column.is_used]:
            lines.append(f"ignored, since they are empty or no value in them comes twice: {idle!r:.200}")
        if self.trend and self.trend.slopes.any():
            lines.append("the nets learn what a linear trend leaves of the targets")
        if self.temperature not in (None, 1):
            lines.append(f"calibrated by a temperature of {self.temperature:.2f}")
        return lines


def read_sparse(X: Any, width: int | None, names: Columns = None) -> SparseRows:
    from scipy.sparse import csr_array

    rows = as_inputs(X, width, names)
    if not isinstance(rows, SparseRows):
        rows = as_sparse_rows(csr_array(np.asarray(rows)))
    return replace(rows, values=np.where(missing, 0, rows.values)) if (missing := np.isnan(rows.values)).any() else rows


def numbers_of(rows: Table | SparseRows) -> NDArray[Any]:
    """Those that a trend may follow."""
    return np.empty((len(rows), 0)) if isinstance(rows, SparseRows) else rows.numbers
