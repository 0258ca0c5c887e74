"""A network's saved form."""

import math
from typing import Any

from backjit.graph.descent import Descent
from backjit.graph.network import Network, SequenceNetwork, check_network
from backjit.layers.base import check_layers
from backjit.learning.network_learner import NetworkLearner
from backjit.optimizers import LBFGS, Optimizer
from backjit.storage.checks import check_array, check_count, require
from backjit.storage.keys import keys_of
from backjit.storage.metadata import check_shared, read_metadata, read_setup, saved_states, write_shared
from backjit.utils.arguments import real_number, whole_number

DESCENT = keys_of(
    Descent,
    *("optimizer", "l1", "l2", "clip_norm", "seed", "epoch_steps", "total_steps"),
    *("plateau_cut", "plateau_best", "plateau_waited", "l2_per_row", "loss_divisor"),
)


def write(learner: NetworkLearner) -> dict[str, Any]:
    network = learner.network
    described = network.inputs, network.layers, network.loss, network.input_shape
    saved = {**write_shared(learner), "network": described, "descent": DESCENT.write(learner.engine.descent)}
    if network.frozen:
        saved["frozen"] = network.frozen
    if isinstance(network, SequenceNetwork):
        saved["sequences"] = {"truncate": network.truncate}
    return saved


def _network_of(saved: dict[str, Any]) -> Network:
    frozen = check_count("frozen", saved.get("frozen", 0))
    if "sequences" in saved:
        return SequenceNetwork(*saved["network"], truncate=saved["sequences"]["truncate"], frozen=frozen)  # type: ignore[misc]
    return Network(*saved["network"], frozen=frozen)


def read(saved: dict[str, Any], device: str | None) -> NetworkLearner:
    network = _network_of(saved)
    learner = NetworkLearner(network, DESCENT.read(saved["descent"]), read_metadata(saved), read_setup(saved, device))
    learner.import_state(saved["state"])
    return learner


def check(saved: dict[str, Any]) -> None:
    metadata = read_metadata(saved)
    network = _network_of(saved)
    check_layers("layers", network.layers)
    check_count("inputs", network.inputs, 1)
    if isinstance(network, SequenceNetwork):
        length, channels = network.input_shape
        check_count("a length", length)
        require(type(channels) is int and channels == network.inputs, "the sequences' shape")
        require(not (network.sequence_form.tokens and metadata.scaler) and not metadata.sparse, "the sequences")
    else:
        lengths = [check_count("a length", length, 1) for length in network.input_shape]
        require(not lengths or math.prod(lengths) == network.inputs, "the images' shape")
    check_network(network, getattr(network, "truncate", None))
    require((network.widths[-1], network.objective.link) == (metadata.spec.outputs, metadata.spec.link), "the outputs")
    require(metadata.spec.task != "unsupervised", "the task")
    check_state(saved, network)


def check_state(saved: dict[str, Any], network: Network) -> None:
    """All but the network itself."""
    setup = read_setup(saved, "cpu")
    descent = DESCENT.read(saved["descent"])
    _check_descent(descent)
    for state in saved_states(saved):
        check_count("steps", state["steps"])
        require(len(state["planes"]) == descent.rule.states, "the optimiser's state")
        for weights in state["planes"]:
            for arrays, parameters in zip(weights, network.parameters, strict=True):
                for array, parameter in zip(arrays, parameters, strict=True):
                    check_array(array, parameter.shape, setup.dtype)
    check_shared(setup, read_metadata(saved), network.inputs)


def _check_descent(descent: Descent) -> None:
    require(isinstance(descent.optimizer, Optimizer | LBFGS), "the optimiser")
    for name in ("l1", "l2", "plateau_cut"):
        real_number(name, getattr(descent, name))
    real_number("clip_norm", 1 if descent.clip_norm is None else descent.clip_norm, positive=True)
    for name, least in {"epoch_steps": 1, "total_steps": 0, "plateau_waited": 0, "loss_divisor": 1}.items():
        check_count(name, getattr(descent, name), least)
    whole_number("seed", descent.seed, at_least=0)
    require(isinstance(descent.plateau_best, float) and isinstance(descent.l2_per_row, bool), "the descent")
