"""Rows that are held out of training."""

import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset
from backjit.utils.arguments import real_number
from backjit.utils.communicator import SINGLE_PROCESS, Communicator


@dataclass(frozen=True)
class Fold:
    """A share of the rows. Folds of one seed and different numbers hardly overlap, until they have gone all round."""

    share: float
    seed: int
    number: int = 0

    def split(self, data: Dataset, comm: Communicator = SINGLE_PROCESS) -> tuple[Dataset, Dataset]:
        """The rows for training and for validation. Each class gives its share, but never its last row."""
        rows = np.random.default_rng([self.seed, 1]).permutation(len(data))
        is_stratified = data.labelled and data.targets_per_row is None
        groups = data.targets[data.rows_at(rows)] if is_stratified else np.zeros(len(rows), np.int32)
        rows = rows[groups.argsort(kind="stable")]
        sizes = np.bincount(groups)
        ends = sizes.cumsum()
        # Rounding running totals spreads the odd rows over the classes.
        taken = np.minimum(np.diff(np.round(self.share * ends).astype(int), prepend=0), sizes - 1)
        starts = ends - sizes + np.round(self.number * self.share * sizes).astype(int)
        held = (np.arange(len(rows)) - starts.repeat(sizes)) % sizes.repeat(sizes) < taken.repeat(sizes)
        if not any(comm.gather(held.any())):
            raise ValueError(f"validation={self.share:g} of {len(rows)} rows holds none out: raise it, or pass (X, y)")
        training, validation = (replace(data, kept=data.rows_at(np.sort(part))) for part in (rows[~held], rows[held]))
        return training, validation

    def latest(self, data: Dataset) -> "Split":
        """The same share of rows that are in order of time."""
        rows = np.sort(data.rows_at(np.arange(len(data))))
        held = min(len(rows) - 1, round(self.share * len(rows)))
        if not held:
            raise ValueError(f"validation={self.share:g} of {len(rows)} rows holds none out: raise it, or pass (X, y)")
        return Split(rows[:-held], rows[-held:])


@dataclass(frozen=True, eq=False)
class Split:
    """The caller's own choice among the kept rows, in the caller's order."""

    training: NDArray[np.int64]
    held: NDArray[np.int64]

    def split(self, data: Dataset, comm: Communicator = SINGLE_PROCESS) -> tuple[Dataset, Dataset]:
        return replace(data, kept=self.training), replace(data, kept=self.held)


def fold_of(validation: object, seed: int) -> Fold | None:
    """None if there is no validation, or if it brings rows of its own."""
    if validation is None or isinstance(validation, Fold):
        return validation
    if isinstance(validation, Split) or (isinstance(validation, tuple | list) and len(validation) in (2, 3)):
        return None
    if not isinstance(validation, numbers.Real):
        raise TypeError(f"validation must be a fraction, (X, y) or (X, y, sample_weight), not {validation!r:.80}")
    return Fold(real_number("validation", validation, positive=True, below=1), seed)


@contextmanager
def in_validation() -> Iterator[None]:
    """So that an error about X is not taken for one about the training rows."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise type(error)(f"in validation, {error}") from None
