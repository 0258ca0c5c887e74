"""The rows that each machine of a stack learns from, and is validated on."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import make_dataset
from backjit.data.targets import NO_TARGETS
from backjit.learning.boltzmann.learner import MachineLearner
from backjit.learning.boltzmann.stack import features
from backjit.learning.options import TrainingOptions


def options_above[Options: TrainingOptions](
    below: MachineLearner, X: Any, options: Options
) -> tuple[NDArray[Any], Options]:
    """The rows that the next machine learns, and the options with the rows that it is validated on."""
    if isinstance(options.validation, tuple):
        held, *others = options.validation
        options = replace(options, validation=(features([below], held), *others))
    return features_above(below, X, options.sample_weight, options.rows), options


def features_above(below: MachineLearner, X: Any, sample_weight: Any, rows: Any = None) -> NDArray[Any]:
    """The hidden probabilities. A row that training leaves out is not read, since it may hold anything."""
    dtype = below.setup.dtype
    data = make_dataset(below.inputs.read(X), None, NO_TARGETS, dtype, sample_weight, may_be_empty=True, rows=rows)
    inputs = below.inputs.for_engine(data.inputs)
    if data.kept is None:
        return below.forward(inputs, "values")
    probabilities = np.zeros((len(inputs), below.network.units), dtype)
    if len(data):
        probabilities[data.kept] = below.forward(inputs, "values", data.kept)
    return probabilities


def as_validation(validation: Any) -> Any:
    """Rows of their own go on as the pair (X, y) that other models have. If they come in one, y is ignored."""
    if validation is None or np.isscalar(validation):
        return validation
    if isinstance(validation, tuple) and validation and np.ndim(validation[0]) == 2:
        return (validation[0], None, *validation[2:])
    return validation, None
