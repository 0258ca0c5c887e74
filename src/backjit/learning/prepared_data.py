"""The user's rows and targets, checked, split and weighted."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.data.arrays import as_finite
from backjit.data.dataset import Dataset, make_dataset, require_finite_rows
from backjit.data.folds import Fold, Split, in_validation
from backjit.data.forecasting import are_windows
from backjit.data.inputs import in_row_order
from backjit.data.sparse import Rows, SparseRows
from backjit.data.targets import TargetSpec
from backjit.data.weighting import Weighting, find_weighting
from backjit.graph.parameters import Parameters, Weights
from backjit.layers.base import Shape
from backjit.learning.options import TrainingOptions
from backjit.utils.communicator import Communicator


class PreparedData(NamedTuple):
    training: Dataset
    validation: Dataset | None
    weighting: Weighting
    as_given: list[Dataset]  # before any split or scaling of weights, which follow how the rows are spread over ranks


def prepare_data(
    inputs: Rows,
    y: Any,
    spec: TargetSpec | Callable[[NDArray[Any]], TargetSpec],
    options: TrainingOptions,
    read: Callable[[Any], Rows],
    comm: Communicator,
    row_shapes: Sequence[Shape],
    weighting: Weighting | None = None,
) -> PreparedData:
    """`options.validation` is a fold, a split, or arrays whose X goes through `read`. A model brings its weighting."""
    dtype = np.dtype(options.dtype)
    training = make_dataset(in_row_order(inputs), y, spec, dtype, options.sample_weight, rows=options.rows)
    as_given = [training]
    validation = None
    channels = next((shape[1] for shape in row_shapes if len(shape) == 2), 0)
    if isinstance(options.validation, Fold) and all(comm.gather(are_windows(inputs, channels))):
        training, validation = options.validation.latest(training).split(training)
    elif isinstance(options.validation, Fold | Split):
        training, validation = options.validation.split(training, comm)
    elif options.validation is not None:
        validation = own_validation_rows(options, training, read)
        as_given.append(validation)
    weighting = weighting or find_weighting(training, options.class_weight, comm)
    training = weighting.apply(training, dtype)
    if validation is not None:
        validation = weighting.centred_on(validation, comm).apply(validation, dtype)
    return PreparedData(training, validation, weighting, as_given)


def own_validation_rows(options: TrainingOptions, training: Dataset, read: Callable[[Any], Rows]) -> Dataset:
    dtype = np.dtype(options.dtype)
    with in_validation():
        X, y, *weights = options.validation
        validation = make_dataset(read(X), y, training.spec, dtype, *weights)
        # Scaling may bring a large number into range.
        require_finite_rows(validation.inputs, np.dtype(np.float64) if options.scaling else dtype, validation.kept)
    if isinstance(validation.inputs, SparseRows) != isinstance(training.inputs, SparseRows):
        raise TypeError("X and the X of validation must be both dense or both sparse")
    return validation


def check_weights(weights: Any, parameters: Parameters, dtype: np.dtype[Any], name: str = "initial_weights") -> Weights:
    if not isinstance(weights, Sequence) or not all(isinstance(arrays, Sequence) for arrays in weights):
        raise TypeError(f"{name} must be like model.weights: a list with a tuple, such as (W, b), for each layer")
    if len(weights) != len(parameters):
        raise ValueError(f"{name} has {len(weights)} entries, but there are {len(parameters)} layers with weights")
    checked = []
    for number, (given, own) in enumerate(zip(weights, parameters, strict=True)):
        arrays = tuple(as_finite(f"{name}[{number}][{place}]", array, dtype) for place, array in enumerate(given))
        found = tuple(array.shape for array in arrays)
        needed = tuple(parameter.shape for parameter in own)
        if found != needed:
            raise ValueError(f"{name}[{number}] has shapes {found}, but the model needs {needed}")
        for place, (array, parameter) in enumerate(zip(arrays, own, strict=True)):
            if array.min() < parameter.minimum:
                raise ValueError(
                    f"{name}[{number}][{place}] is a {parameter.name}, which cannot be below {parameter.minimum:g}"
                )
        checked.append(arrays)
    return checked
