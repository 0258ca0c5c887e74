"""`train`: exactly the network and the training that the caller spells out."""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from backjit.arguments import flag, float_type, one_of, whole_number
from backjit.cpu.engine import Engine
from backjit.data.arrays import as_finite, require_finite
from backjit.data.dataset import make_dataset, naming_bad_values
from backjit.data.inputs import as_inputs, column_names
from backjit.data.targets import find_meaning
from backjit.layers import Dense
from backjit.losses import LOSSES
from backjit.model import Model
from backjit.network import Network, Weights, check_layers
from backjit.optimizers import Adam, Optimizer
from backjit.training.divergence import Watch
from backjit.training.epochs import Course, run_epochs
from backjit.training.progress import showing_progress


def train(
    layers: Sequence[Dense],
    X: Any,
    y: Any,
    *,
    loss: str,
    optimizer: Optimizer = Adam(),  # noqa: B008 (it is frozen)
    epochs: int = 10,
    batch_size: int | Literal["full"] = 128,
    shuffle: bool = True,
    seed: int | None = 0,
    classes: Any = None,
    sample_weight: Any = None,
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
    initial_weights: Sequence[Sequence[Any]] | None = None,
    dtype: DTypeLike = "float32",
    threads: int | None = None,
    device: str = "cpu",
    progress: bool | Literal["auto"] = "auto",
    callback: Callable[[Model], object] | None = None,
) -> Model:
    """Train a network by gradient descent. Inputs are not scaled, and training does not stop early.

    Args:
        layers: From first to last. The last gives raw scores, and the input's width comes from `X`.
        X: (rows, columns) of real numbers: an array of any dtype or layout, nested lists, or a frame.
        y: A label for each row; or (rows, units) of probabilities or of 0 and 1; or numbers to regress.
        loss: "cross_entropy", "binary_cross_entropy" or "squared". The last regresses, unless `classes` is given.
        optimizer: `Adam(...)` or `SGD(...)`.
        epochs: Passes over the rows.
        batch_size: Rows in each step, or "full". A short last batch is kept.
        shuffle: Whether each epoch takes the rows in a new order.
        seed: The same seed, data and machine give the same bits, whatever `threads` is. None draws a fresh one.
        classes: All the labels, if `y` may lack some.
        sample_weight: A factor for each row's loss. Rows of weight zero are dropped; the rest get a mean of 1.
        class_weight: Such a factor for each label, or "balanced" to give each class the same total.
        initial_weights: In the form of `Model.weights`. By default they are random.
        dtype: "float32" or "float64", for weights and arithmetic.
        threads: None follows Numba's thread count, and uses fewer where fewer are faster.
        device: "cpu".
        progress: "auto" shows a bar once a call passes two seconds, in a terminal or notebook.
        callback: Called with the model after each epoch. A true result stops training.

    Raises:
        ValueError, TypeError: The message names the argument and the cause.
        DivergenceError: The loss is not finite, or is many times that of the untrained model.
    """
    layers, real = check_layers(layers, loss), float_type(dtype)
    one_of("device", device, ["cpu"])
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be a value such as Adam(1e-3) or SGD(0.1), not {optimizer!r}")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of the model, not {callback!r}")
    if isinstance(batch_size, str) and batch_size != "full":
        raise ValueError(f"batch_size must be a whole number or 'full', not {batch_size!r}")
    inputs = as_inputs(X)
    meaning = partial(find_meaning, link=LOSSES[loss].link, outputs=layers[-1].units, classes=classes)
    data = make_dataset(inputs, y, meaning, real, sample_weight, class_weight)
    course = Course(
        whole_number("epochs", epochs, at_least=0),
        len(data)
        if isinstance(batch_size, str)
        else min(len(data), whole_number("batch_size", batch_size, at_least=1)),
        flag("shuffle", shuffle),
        secrets.randbits(64) if seed is None else whole_number("seed", seed, at_least=0),
    )
    network = Network(inputs.shape[1], layers, loss)
    given = None if initial_weights is None else _check_weights(initial_weights, network, real)

    def start() -> Iterable[tuple[NDArray[Any], ...]]:
        return given or network.random_weights(course.seed)

    engine = Engine(network, optimizer, real, None if threads is None else whole_number("threads", threads, at_least=1))
    engine.load(start())
    model = Model(engine, data.meaning, column_names(X))
    with showing_progress(progress, course.epochs) as bar, naming_bad_values(data, real):
        if course.epochs:
            learner = engine.learner(data, course.batch_size)
            run_epochs(model, learner, data, course, Watch(engine, learner, data, start), bar, callback)
        else:
            require_finite("X", inputs, real, data.kept)
    return model


def _check_weights(weights: Any, network: Network, dtype: np.dtype[Any]) -> Weights:
    if not isinstance(weights, Sequence) or not all(isinstance(arrays, Sequence) for arrays in weights):
        raise TypeError("initial_weights must be a list with a pair (W, b) for each layer, like model.weights")
    if len(weights) != len(network.shapes):
        raise ValueError(f"initial_weights has {len(weights)} entries, but there are {len(network.shapes)} layers")
    checked = []
    for number, (arrays, shapes) in enumerate(zip(weights, network.shapes, strict=True)):
        name = f"initial_weights[{number}]"
        checked.append(tuple(as_finite(f"{name}[{i}]", array, dtype) for i, array in enumerate(arrays)))
        if (found := tuple(array.shape for array in checked[-1])) != shapes:
            raise ValueError(f"{name} has shapes {found}, but {network.layers[number]!r} needs {shapes}")
    return checked
