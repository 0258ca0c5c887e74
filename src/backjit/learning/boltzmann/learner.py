"""The kind of model that is a restricted Boltzmann machine."""

from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset
from backjit.data.sparse import Rows
from backjit.devices import machine_engine
from backjit.graph.boltzmann import Machine
from backjit.graph.descent import Descent
from backjit.graph.network import Network
from backjit.graph.parameters import Weights
from backjit.learning.boltzmann.visible import require_probabilities
from backjit.learning.metadata import Metadata
from backjit.learning.network_learner import NetworkLearner
from backjit.learning.traits import LearnerTraits
from backjit.utils.communicator import Communicator


class MachineLearner(NetworkLearner):
    network: Machine
    _make_engine: Callable[..., Any] = staticmethod(machine_engine)

    start_biases: NDArray[Any] | None = None
    """The base biases of a new machine, from its data."""
    known_partition: tuple[str, float] = ("", 0.0)
    """The fingerprint of some weights, and the logarithm of their partition function."""

    def _traits_of(self, network: Network, descent: Descent, metadata: Metadata) -> LearnerTraits:
        assert isinstance(network, Machine)
        (matrix, hidden_biases), (visible_biases, *_) = network.parameters
        traits = super()._traits_of(network, descent, metadata)
        return traits._replace(
            shapes=network.shapes[:2],
            parameters=[(matrix, hidden_biases, visible_biases)],
            loss_name=network.gibbs.units.loss_name,
            bounds_scores=False,
        )

    @property
    def learners(self) -> tuple["MachineLearner", ...]:
        return (self,)

    def __repr__(self) -> str:
        machine = self.network
        return f"Boltzmann machine of {machine.inputs} {machine.gibbs.visible} and {machine.units} hidden units"

    def initialize(self, weights: Weights | None) -> None:
        """One that has learned keeps its base biases and its chains."""
        machine = self.network
        if self.start_biases is None or self.engine.steps:
            _, (_, base_biases, chains) = self.engine.weights()
        else:
            base_biases = self.start_biases
            chains = np.zeros((machine.gibbs.chains, machine.units))
        seed = self.metadata.batching.seed
        [arrays] = weights or [(machine.random_matrix(seed), np.zeros(machine.units), base_biases)]
        self.engine.load([arrays[:2], (arrays[2], base_biases, chains)])

    def rebuilt(self, metadata: Metadata) -> Self:
        twin = super().rebuilt(metadata)
        twin.start_biases = self.start_biases
        return twin

    def weights(self) -> Weights:
        (matrix, hidden_biases), (visible_biases, *_) = self.engine.weights()
        return [(matrix, hidden_biases, visible_biases)]

    def read(self, X: Any) -> Rows:
        rows = self.inputs.read(X)
        self.check_values(rows, None)
        return self.inputs.for_engine(rows)

    def prepare(self, data: Dataset) -> Dataset:
        self.check_values(data.inputs, data.kept)
        return super().prepare(data)

    def learn_across(self, comm: Communicator, data: Dataset, order: NDArray[np.int64], sync_every: int) -> Any:
        """Each rank runs its share of the chains, as if they were the first, and all end with all of them."""
        sizes = comm.gather(len(order))
        first, stop = (self.network.gibbs.chains * sum(sizes[: comm.rank + end]) // sum(sizes) for end in (0, 1))
        self._set_chains(np.roll(self.engine.weights()[-1][-1], -first, axis=0))
        totals = super().learn_across(comm, data, order, sync_every)
        self._set_chains(np.concatenate(comm.gather(self.engine.weights()[-1][-1][: stop - first])))
        return totals

    def baseline_loss(self, data: Dataset) -> float:
        """About that of coin flips, or of predicting the mean of standard columns."""
        return np.inf if self.network.gibbs.takes_any_values else float(self.network.inputs)

    def gradient_function(self, data: Dataset) -> NoReturn:
        raise TypeError(f"a {self!r} has only random estimates of its gradient")

    def describe(self) -> list[str]:
        gibbs = self.network.gibbs
        method = "persistent contrastive divergence" if gibbs.method == "persistent" else "contrastive divergence"
        return [repr(self), f"{method} of {gibbs.steps} Gibbs step{'s' * (gibbs.steps > 1)}, with {self._how()}"]

    def _set_chains(self, chains: NDArray[Any]) -> None:
        hidden, visible = self.engine.weights()
        self.engine.load([hidden, (*visible[:-1], chains)])

    def check_values(self, inputs: Rows, rows: NDArray[np.int64] | None) -> None:
        gibbs = self.network.gibbs
        if gibbs.visible == "binary" and not gibbs.takes_any_values:
            require_probabilities(inputs, rows)
