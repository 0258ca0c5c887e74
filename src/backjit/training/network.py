"""`train`: exactly the network and the training that the caller spells out."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from numpy.typing import DTypeLike

from backjit.arguments import whole_number
from backjit.data.targets import find_meaning
from backjit.layers import Dense
from backjit.learners.network import NetworkLearner
from backjit.losses import LOSSES
from backjit.model import Model
from backjit.network import Network, check_layers
from backjit.optimizers import Adam, Optimizer
from backjit.training.fitting import check_weights, fit, gather_material, make_course, make_setup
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
    validation: float | tuple[Any, Any] | None = None,
    patience: int | None = None,
    metric: str | Callable[[Model, Any, Any], float] | None = None,
    scaling: Literal["standard", "robust"] | None = None,
    initial_weights: Sequence[Sequence[Any]] | None = None,
    dtype: DTypeLike = "float32",
    precision: Literal["bfloat16", "tf32"] | None = None,
    threads: int | None = None,
    device: str = "cpu",
    progress: bool | Literal["auto"] = "auto",
    callback: Callable[[Model], object] | None = None,
) -> Model:
    """Train a network by gradient descent. Unless asked, it neither scales inputs nor stops early.

    Args:
        layers: From first to last. The last gives raw scores, and the input's width comes from `X`.
        X: (rows, columns) of real numbers: an array of any dtype or layout, nested lists, a frame, or an array
            on the GPU.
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
        validation: A fraction of the rows to hold out, or a pair (X, y). The best epoch's weights are then returned.
        patience: Stop after this many epochs without a new best.
        metric: What decides the best: "loss", "accuracy", "r2", or a function of (model, X, y) where higher is better.
        scaling: "standard" or "robust" centres and scales each column. The model remembers it.
        initial_weights: In the form of `Model.weights`. By default they are random.
        dtype: "float32" or "float64", for weights and arithmetic.
        precision: "bfloat16" or "tf32" multiplies on a GPU's tensor cores, and keeps float32 weights and sums. The CPU
            takes "bfloat16", and multiplies in float32.
        threads: None follows Numba's thread count, and uses fewer where fewer are faster.
        device: "cpu", "cuda" or "cuda:1".
        progress: "auto" shows a bar once a call passes two seconds, in a terminal or notebook.
        callback: Called with the model after each epoch. A true result stops training.

    Raises:
        ValueError, TypeError: The message names the argument and the cause.
        DivergenceError: The loss is not finite, or is many times that of the untrained model.
    """
    layers, epochs = check_layers(layers, loss), whole_number("epochs", epochs, at_least=0)
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be a value such as Adam(1e-3) or SGD(0.1), not {optimizer!r}")
    setup, course = make_setup(device, dtype, threads, precision), make_course(batch_size, shuffle, seed)
    with showing_progress(progress) as bar:
        material = gather_material(
            X,
            y,
            partial(find_meaning, link=LOSSES[loss].link, outputs=layers[-1].units, classes=classes),
            course,
            setup.dtype,
            sample_weight=sample_weight,
            class_weight=class_weight,
            validation=validation,
            scaling=scaling,
        )
        network = Network(material.training.inputs.shape[1], layers, loss)
        start = check_weights(initial_weights, network.shapes, setup.dtype)
        learner = NetworkLearner(network, optimizer, material.memory, setup)
        data = learner.prepared(material.training)
        return fit(
            learner,
            data,
            material.held_out,
            start,
            bar,
            epochs=epochs,
            patience=patience,
            metric=metric,
            callback=callback,
        )
