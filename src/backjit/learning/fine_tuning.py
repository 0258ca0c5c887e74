"""A new network that starts from the leading layers of a trained one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from backjit.data.targets import TargetSpec
from backjit.distributed.ranks import require_agreement
from backjit.graph.descent import Descent
from backjit.graph.network import Network, check_network
from backjit.graph.parameters import Weights
from backjit.layers.base import Layer, check_layers
from backjit.learning.learner import Learner
from backjit.learning.network_assembly import KEYWORDS, NetworkBlueprint, NetworkOptions, assemble_from, descent_of
from backjit.learning.network_learner import NetworkLearner
from backjit.learning.trainer import Trainer
from backjit.utils.arguments import whole_number
from backjit.utils.communicator import Communicator
from backjit.utils.keywords import refuse_foreign


def fine_tuning_options(old: Learner, keywords: Mapping[str, Any]) -> NetworkOptions:
    """What the keywords leave out of the model's form is as it was. How it learns is as `train` has it."""
    if type(old) is not NetworkLearner:
        raise TypeError(f"only a network from train can be fine-tuned, and this is {old!r}: use resume or update")
    refuse_foreign(keywords)
    if unknown := keywords.keys() - KEYWORDS:
        raise TypeError(f"fine_tune has no keyword {min(unknown)!r}")
    scaler = old.metadata.scaler
    scaling = None if scaler is None else scaler.kind
    if keywords.get("initial_weights") is not None or keywords.get("scaling", scaling) != scaling:
        raise ValueError("fine_tune keeps the model's weights and its scaling, so it takes no others")
    as_it_was: dict[str, Any] = {
        "layers": old.network.layers,
        "loss": old.network.loss,
        "truncate": getattr(old.network, "truncate", None),
        "dtype": old.setup.dtype,
        "device": old.setup.device,
        "threads": old.setup.threads,
        "scaling": scaling,
    }
    return NetworkOptions(**as_it_was | dict(keywords), scaler=scaler and scaler.settled_copy())


def assemble_fine_tuning(
    old: NetworkLearner, X: Any, y: Any, frozen: int, options: NetworkOptions, comm: Communicator
) -> list[Trainer]:
    require_agreement(vars(options) | {"scaler": None, "frozen": frozen}, comm)
    layers = check_layers("layers", options.layers)
    shared = _shared_layers(old.network.layers, layers)
    frozen = whole_number("frozen", frozen, at_least=0)
    if frozen > shared:
        raise ValueError(
            f"frozen={frozen}, but only the first {shared} layers are the model's own and have been trained"
        )
    network = replace(old.network, layers=layers, loss=options.loss, frozen=frozen)
    if old.network.sequence_form:
        network = replace(network, truncate=options.truncate)  # type: ignore[call-arg]
    network = check_network(network, options.truncate)
    inputs = old.inputs.read_for_training(X)
    if network.sequence_form:
        inputs = network.sequence_form.read(inputs)
    blueprint = _FineTuning(network, descent_of(options), old, shared)
    return assemble_from(blueprint, inputs, old.metadata.columns, y, options, comm)


def _shared_layers(old: Sequence[Layer], new: Sequence[Layer]) -> int:
    """How many of the new layers lead as the old did. Dropout and augmentation may come and go."""
    remaining = (layer for layer in old if not layer.traits.is_random)
    for number, layer in enumerate(new):
        if not layer.traits.is_random and layer != next(remaining, None):
            return number
    return len(new)


class _FineTuning(NetworkBlueprint):
    def __init__(self, network: Network, descent: Descent, old: NetworkLearner, shared: int) -> None:
        super().__init__(network, descent)
        self._old_spec = old.spec
        nodes = network.graph.nodes_up_to(shared) if shared else ()
        self._kept = old.weights()[: sum(bool(node.parameters) for node in nodes)]
        self._keeps_head = len(self._kept) == len(network.parameters) == len(old.network.parameters)
        if not self._kept:
            raise ValueError("layers must start as the model's do, or nothing is kept: [*model.layers[:-1], new_head]")

    def target_spec(self, y: NDArray[Any], classes: Any, comm: Communicator) -> TargetSpec:
        """The old head goes on with its classes, even if y has only some of them."""
        old = self._old_spec
        if self._keeps_head and classes is None and old.link == self.network.objective.link:
            fits = False
            with suppress(ValueError):  # the labels are of another type
                fits = old.with_classes_of(y) is old
            if all(comm.gather(fits)):
                return old
        return super().target_spec(y, classes, comm)

    def own_start(self, learner: Learner) -> Weights:
        """A head that stood for other classes starts afresh."""
        fresh = list(self.network.random_weights(learner.metadata.batching.seed))
        old_classes, classes = (
            None if own is None else own.tolist() for own in (self._old_spec.classes, learner.spec.classes)
        )
        kept = self._kept
        if self._keeps_head and classes != old_classes:  # a norm after the last matrix is part of the head
            kept = kept[: max(place for place, own in enumerate(self.network.parameters) if own[0].is_matrix)]
        return [*kept, *fresh[len(kept) :]]
