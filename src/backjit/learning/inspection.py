"""What users may ask of one learner besides its predictions."""

from typing import Any

from numpy.typing import NDArray

from backjit.data.dataset import make_dataset, naming_bad_values
from backjit.data.sequences import Sequences, nest
from backjit.data.weighting import find_weighting
from backjit.graph.parameters import Weights
from backjit.layers import Layer
from backjit.learning.importances import scored_rows
from backjit.learning.learner import Learner
from backjit.learning.metrics import score
from backjit.learning.network_learner import NetworkLearner
from backjit.scaling import Scaler
from backjit.utils.arguments import whole_number


class ScaledWeights(tuple[NDArray[Any], ...]):
    """A first layer's arrays, with the scaling that they were trained under, so that `initial_weights` can keep it."""

    scaler: Scaler

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


def weights(learner: Learner) -> Weights:
    found = learner.weights()
    scaler = learner.metadata.scaler
    if isinstance(learner, NetworkLearner) and scaler is not None and learner.engine.steps:
        found[0] = first = ScaledWeights(found[0])
        first.scaler = scaler.copy()
    return found


def layers(learner: Learner) -> list[Layer]:
    if type(learner) is not NetworkLearner:
        raise AttributeError(f"only a network has layers, and this is {learner!r}")
    return list(learner.network.layers)


def transform(learner: Learner, X: Any, layer: int) -> NDArray[Any]:
    shapes = learner.traits.shapes
    count = len(shapes) - 1
    if not -count <= whole_number("layer", layer) < count:
        raise ValueError(f"layer must be from {-count} to {count - 1} in a model of {count} layers, not {layer}")
    depth = layer % count + 1
    rows = learner.read(X)
    values = learner.forward(rows, "values", layers=depth)
    form = learner.traits.sequences
    if form and isinstance(rows, Sequences) and (lengths := form.output_lengths(rows.lengths, depth)) is not None:
        return nest(values, lengths, rows.is_array)  # type: ignore[no-any-return]
    return values.reshape(-1, *shapes[depth])


def score_on(learner: Learner, X: Any, y: Any, sample_weight: Any) -> float:
    return score(learner, learner.prepare(scored_rows(learner, learner.inputs.read(X), y, sample_weight)))


def gradients(learner: Learner, X: Any, y: Any, sample_weight: Any) -> tuple[float, Weights]:
    dtype = learner.setup.dtype
    data = make_dataset(learner.inputs.read(X), y, learner.spec, dtype, sample_weight)
    data = learner.prepare(find_weighting(data).apply(data, dtype))
    with naming_bad_values(data, dtype):
        means, gradient = learner.gradient_function(data)()
    return float(means[-1]), gradient


def summary(learner: Learner) -> str:
    metadata = learner.metadata
    scaling = "no" if metadata.scaler is None else metadata.scaler.kind
    ending = "no epochs"
    if metadata.epochs:
        last = ", ".join(f"{name} {values[-1]:.4g}" for name, values in metadata.history.items() if values)
        ending = f"{'converged, with ' if metadata.converged else ''}{last} in epoch {metadata.epochs}"
    where = f"{scaling} scaling, {learner.setup.dtype} on {learner.setup.device}"
    return "\n".join([*learner.describe(), where, ending])
