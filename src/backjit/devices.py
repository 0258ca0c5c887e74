"""The seam between devices and everything above them: a handful of verbs, on plain arrays.

An engine keeps a model's weights in a layout of its own. Arrays reach it checked: of the right widths and dtypes, with
labels and row numbers in range. It checks the values of dense rows as it reads them, and raises `NotFiniteError`.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset
from backjit.data.sparse import Rows
from backjit.descent import Descent
from backjit.network import Network, Weights
from backjit.rules import Perceptron


class Setup(NamedTuple):
    """Where and how an engine computes."""

    device: str
    dtype: np.dtype[Any]
    threads: int | None
    precision: str | None = None  # for products, where the device has it
    scaling: NDArray[np.float64] | None = None  # dense columns' centres and factors, which may change between calls


class PerceptronState(NamedTuple):
    planes: list[NDArray[Any]]  # (inputs + 1, neurons): the weights, then the sums behind their average, if any
    seen: int
    shrunk_to: NDArray[np.int64] | None = None  # (inputs,): the rows seen when each last paid its penalties


class Engine(Protocol):
    setup: Setup

    @property
    def steps(self) -> int: ...

    def answer(self, X: Rows, kind: str, depth: int, rows: NDArray[np.int64] | None = None) -> NDArray[Any]:
        """What the first `depth` layers make of these rows: "values", "probabilities" or the "best" class."""

    def learn(
        self, data: Dataset, orders: NDArray[np.int64], batch_size: int, totals: NDArray[np.float64]
    ) -> Iterator[float]:
        """Go through each row of `orders` as an epoch, adding to that row of `totals`.

        About every 100 ms it yields the share that is done. A network's one total is its rows' losses. A perceptron's
        are its wrong rows, its changes (any count that is zero without one) and its losses; and it stops after an
        epoch without a change.
        """

    def feeder(self, data: Dataset, batch_size: int) -> Callable[[int, float, float], bool]:
        """`feed(rows, most_loss, most_size)` learns from the first rows of a dense dataset that the caller refills.

        If the mean loss or a weight passes its limit, it changes nothing and returns False.
        """

    def checkpoint(self, X: Rows | None = None) -> Any:
        """All that learning from these rows, or from any, could change."""

    def restore(self, checkpoint: Any) -> None: ...

    def largest(self, X: Rows | None = None, whole_state: bool = False) -> float:
        """The largest size among the weights, or all the state, that these rows could change. NaN if any is."""

    def rest(self) -> None:
        """Free what only learning needs."""


class Stepper(Protocol):
    """A step in two halves, so that ranks can sum their gradients in between."""

    gradient: NDArray[Any]
    """Flat, on the host. The caller may change it."""
    layout: str
    """Steppers that agree in this agree in what each place of a flat array means."""

    def measure(self, rows: NDArray[np.int64], among: int, key: int) -> float:
        """Leave these rows' part of the mean gradient of `among` rows, and return the sum of their losses.

        `key` stands for the step in dropout.
        """

    def step(self, coefficients: NDArray[Any]) -> float:
        """Add the penalties to the gradient, clip it and apply the rule. Returns the penalty."""

    def weights(self) -> NDArray[Any]:
        """Flat, on the host. Changes count once they are passed to `set_weights`."""

    def set_weights(self, weights: NDArray[Any]) -> None: ...


class NetworkEngine(Engine, Protocol):
    network: Network
    descent: Descent
    steps: int

    def load(self, *state: Iterable[tuple[NDArray[Any], ...]]) -> None:
        """Take the weights, and the rest of the optimiser's state if it is given."""

    def state(self) -> list[Weights]: ...

    def weights(self) -> Weights: ...

    def loss(self, data: Dataset, batch_size: int, rows: NDArray[np.int64] | None) -> float:
        """The mean loss of these rows, or of all, without penalties. `batch_size` says whose buffers to borrow."""

    def stepper(self, data: Dataset, most_rows: int) -> Stepper: ...

    def prober(self, data: Dataset) -> Callable[[], tuple[float, Weights]]:
        """A function that gives these rows' mean loss and its gradient, with the penalties, at the current weights."""


class PerceptronEngine(Engine, Protocol):
    perceptron: Perceptron

    def load(self, state: PerceptronState) -> None: ...

    def state(self) -> PerceptronState: ...

    def table(self, averaged: bool = True) -> NDArray[Any]:
        """(inputs + 1, neurons): the weights that answer, or with `averaged=False` the latest ones."""


class Lesson(NamedTuple):
    """The arguments of one engine's `learn`."""

    engine: Engine
    data: Dataset
    orders: NDArray[np.int64]
    totals: NDArray[np.float64]
    batch_size: int


def learn_together(lessons: list[Lesson]) -> list[Lesson]:
    """Run in one grid those of a GPU's lessons that can share one, and return the others untouched."""
    from backjit.cuda.grids import learn_in_grids

    return learn_in_grids(lessons)


def gpu_count() -> int:
    from backjit.cuda.card import count_cards

    return count_cards()


def network_engine(network: Network, descent: Descent, setup: Setup) -> NetworkEngine:
    if setup.device == "cpu":
        from backjit.cpu.network.engine import CpuNetwork

        return CpuNetwork(network, descent, setup)
    from backjit.cuda.network import CudaNetwork

    return CudaNetwork(network, descent, setup)


def perceptron_engine(perceptron: Perceptron, setup: Setup) -> PerceptronEngine:
    if setup.device == "cpu":
        from backjit.cpu.perceptron.engine import CpuPerceptron

        return CpuPerceptron(perceptron, setup)
    from backjit.cuda.perceptron import CudaPerceptron

    return CudaPerceptron(perceptron, setup)
