"""The table of the kinds of model, and a model's state as plain data."""

from collections.abc import Callable
from typing import Any, NamedTuple

from backjit.learning.boltzmann.learner import MachineLearner
from backjit.learning.boltzmann.stack import Stack
from backjit.learning.network_learner import NetworkLearner
from backjit.learning.perceptron_learner import PerceptronLearner
from backjit.storage import boltzmann, networks, perceptrons

FORMAT = 2
"""Of the state that files and pickles carry."""


class Kind(NamedTuple):
    key: str  # the one that only this kind's saved form has
    write: Callable[[Any], dict[str, Any]]
    read: Callable[[dict[str, Any], str | None], Any]  # on this device, or else on the one that it was on
    check: Callable[[dict[str, Any]], None]  # refuses a file's saved form that `write` could not have made


KINDS: dict[type, Kind] = {
    NetworkLearner: Kind("network", networks.write, networks.read, networks.check),
    PerceptronLearner: Kind("perceptron", perceptrons.write, perceptrons.read, perceptrons.check),
    MachineLearner: Kind("machine", boltzmann.write, boltzmann.read, boltzmann.check),
    Stack: Kind("machines", boltzmann.write_stack, boltzmann.read_stack, boltzmann.check_stack),
}
"""By the type of a model's state. `backjit.tables` adds the ensemble."""


def to_saved(state: object) -> dict[str, Any]:
    """Public descriptions and plain arrays only, so that it outlives any machine and any private change."""
    if type(state) not in KINDS:
        raise TypeError(f"{type(state).__name__} cannot be saved until it is listed in `storage.kinds.KINDS`")
    return {"format": FORMAT, **KINDS[type(state)].write(state)}


def from_saved(saved: dict[str, Any], device: str | None) -> Any:
    return kind_of(saved).read(saved, device)


def kind_of(saved: dict[str, Any]) -> Kind:
    for kind in KINDS.values():
        if kind.key in saved:
            return kind
    raise ValueError("it holds no kind of model that this backjit knows")
