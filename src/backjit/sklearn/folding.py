"""An MLP's scaled targets, and its weights as they act on raw inputs and give raw targets."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.arrays import as_numbers
from backjit.data.dataset import make_dataset
from backjit.data.targets import TargetSpec
from backjit.graph.parameters import Weights
from backjit.learning.learner import Learner
from backjit.learning.prepared_data import check_weights
from backjit.scaling import Scaler


def absorb_targets(targets: Scaler, rows: int, y: NDArray[Any], sample_weight: Any) -> Scaler:
    """Counts are not centred."""
    spec = TargetSpec("regression", "identity" if targets.centred else "exp", len(targets.centres))
    data = make_dataset(np.empty((rows, 0)), y, spec, np.dtype(np.float64), sample_weight, may_be_empty=True)
    targets.absorb(replace(data, inputs=data.targets))
    return targets


def scale_targets(targets: Scaler | None, y: NDArray[Any]) -> NDArray[Any]:
    if targets is None:
        return y
    if (table := as_numbers("y", y).reshape(len(y), -1)).shape[1] != len(targets.centres):
        raise ValueError(f"y has {table.shape[1]} columns, but the model was trained on {len(targets.centres)}")
    return targets.scale(table)


def _output_map(spec: TargetSpec, targets: Scaler) -> tuple[Any, Any]:
    """Raw scores are scaled ones times the first, plus the second."""
    return (1.0, -np.log(targets.factors)) if spec.link == "exp" else (1 / targets.factors, targets.centres)


def unfold(learner: Learner, targets: Scaler | None, weights: Weights) -> Weights:
    checked = check_weights(weights, learner.traits.parameters, np.dtype(np.float64), "coefs_ and intercepts_")
    tables = [np.vstack(arrays) for arrays in checked]
    if targets is not None:
        stretch, shift = _output_map(learner.spec, targets)
        tables[-1][-1] -= shift
        tables[-1] /= stretch
    if learner.metadata.scaler is not None:
        tables[0] = learner.metadata.scaler.unfold(tables[0])
    return [(table[:-1], table[-1]) for table in tables]


def fold(learner: Learner, targets: Scaler | None) -> Weights:
    tables = [np.vstack(arrays, dtype=np.float64) for arrays in learner.weights()]
    if learner.metadata.scaler is not None:
        tables[0] = learner.metadata.scaler.fold(tables[0])
    if targets is not None:
        stretch, shift = _output_map(learner.spec, targets)
        tables[-1] *= stretch
        tables[-1][-1] += shift
    return [(table[:-1].astype(learner.setup.dtype), table[-1].astype(learner.setup.dtype)) for table in tables]
