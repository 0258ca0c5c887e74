"""A category's effect: the mean target of its rows, shrunk towards that of all (Micci-Barreca, 2001).

A column of thousands of categories then costs a net one input, and not thousands.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset
from backjit.utils.communicator import Communicator

PRIOR_ROWS = 10
"""A category of this many rows gets half of its own mean."""
FOLDS = 5
MOST_OUTPUTS = 32
"""More classes or targets than this are projected down to it."""


def standard_targets(data: Dataset, comm: Communicator) -> NDArray[np.float64]:
    """(rows, outputs), centred, with a mean squared length of 1. A class is a row of the identity matrix."""
    classes = data.spec.classes
    outputs = len(classes) if data.labelled and classes is not None else data.targets.shape[1]
    if outputs > MOST_OUTPUTS:
        basis = np.random.default_rng(0).standard_normal((outputs, MOST_OUTPUTS))
    else:
        basis = np.eye(outputs)[:, 1:] if data.labelled and outputs == 2 else np.eye(outputs)
    targets: NDArray[np.float64] = basis[data.targets] if data.labelled else np.einsum("ri,io->ro", data.targets, basis)
    total = len(targets) if data.row_weights is None else data.row_weights.sum()
    targets -= comm.mean(np.average(targets, axis=0, weights=data.row_weights), total)
    square = comm.mean(np.average((targets**2).sum(axis=1), weights=data.row_weights), total)
    return targets / np.sqrt(square) if square > 0 else targets


def find_effects(
    codes: NDArray[np.int32],
    categories: int,
    targets: NDArray[np.float64],
    weights: NDArray[Any],
    folds: NDArray[np.int64],
    comm: Communicator,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each category's effect and then an unknown one's, (categories + 1, outputs); and each row's, (rows, outputs).

    A row's comes from the other folds alone. Else it would hold the row's own target, and a net would trust it too far.
    """
    cells = (codes % (categories + 1)).astype(np.int64) * FOLDS + folds  # an unknown one, −1, comes last
    columns = [weights, *(weights * output for output in targets.T)]
    sums = np.stack([np.bincount(cells, column, (categories + 1) * FOLDS) for column in columns], axis=1)
    by_fold = comm.total(sums).reshape(categories + 1, FOLDS, -1)
    by_fold[-1] = 0
    whole = by_fold.sum(axis=1)
    others = whole[codes] - by_fold[codes, folds]
    return whole[:, 1:] / (whole[:, :1] + PRIOR_ROWS), others[:, 1:] / (others[:, :1] + PRIOR_ROWS)
