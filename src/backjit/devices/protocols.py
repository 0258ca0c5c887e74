"""What every device offers: a handful of verbs, on plain arrays.

An engine keeps a model's weights in a layout of its own. Arrays reach it checked: of the right widths and dtypes, with
labels and row numbers in range. It checks the values of dense rows as it reads them, and raises `NotFiniteError`.
Any number of threads may predict with an engine, as long as none is changing it.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset
from backjit.data.sequences import Sequences
from backjit.data.sparse import Rows
from backjit.graph.descent import Descent
from backjit.graph.engines import Output, PerceptronState, Setup, WaitingPrediction
from backjit.graph.network import Network
from backjit.graph.parameters import Weights
from backjit.graph.perceptron_rules import Perceptron


class Engine(Protocol):
    setup: Setup

    @property
    def steps(self) -> int: ...

    def predict(self, X: Rows, output: Output, layers: int, rows: NDArray[np.int64] | None = None) -> NDArray[Any]:
        """What the first `layers` layers make of these rows, or of all."""

    def waiting_prediction(self, X: Rows, output: Output, layers: int) -> WaitingPrediction | None:
        """For dense rows or sequences that the caller refills. None if it would gain nothing."""

    def learn(
        self, data: Dataset, orders: NDArray[np.int64], batch_size: int, totals: NDArray[np.float64]
    ) -> Iterator[float]:
        """Go through each row of `orders` as an epoch, adding to that row of `totals`.

        About every 100 ms it yields the fraction done. A network's totals are its correct rows and its losses. A
        perceptron's are its wrong rows, its changes (any count that is zero without one) and its losses; and it stops
        after an epoch without a change.
        """

    def online_step(self, data: Dataset, batch_size: int) -> Callable[[int, float, float], bool] | None:
        """`step(rows, most_loss, most_size)` learns from the first rows of a dense dataset that the caller refills.

        It returns False if the mean loss or a weight passed its limit. What the engine then holds is of no use.
        """

    def copy_from(self, other: Self, columns: NDArray[np.int64] | None = None) -> None:
        """Take all that an engine of the same model has learned.

        With `columns`, the caller promises that the two differ only by learning from sparse rows with those columns.
        """

    def largest(self, columns: NDArray[np.int64] | None = None, whole_state: bool = False) -> float:
        """The largest size among the weights, or all the state, that sparse rows with these columns could change.

        It is NaN if any of them is.
        """

    def free_buffers(self) -> None:
        """Free what only learning needs."""


class SplitStep(Protocol):
    """A step in two halves, so that ranks can sum their gradients in between."""

    gradient: NDArray[Any]
    """Flat, on the host. The caller may change it."""
    layout: str
    """Those that agree in this agree in what each place of a flat array means."""

    def measure(self, rows: NDArray[np.int64], among: int, key: int) -> NDArray[np.float64]:
        """Leave these rows' part of the mean gradient over `among` targets, and return their totals.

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
    """It may be replaced by one that differs only in its rates."""
    steps: int

    def load(self, *state: Iterable[tuple[NDArray[Any], ...]]) -> None:
        """Take the weights, and the rest of the optimiser's state if it is given."""

    def state(self) -> list[Weights]: ...

    def weights(self) -> Weights: ...

    def loss(self, data: Dataset, batch_size: int, rows: NDArray[np.int64] | None) -> float:
        """The mean loss of these rows, or of all, without penalties. `batch_size` says whose buffers to borrow."""

    def split_step(self, data: Dataset, most_rows: int) -> SplitStep: ...

    def input_gradients(self, data: Dataset) -> NDArray[Any]:
        """For each dense row, or each packed step, the gradient in the scaled input of the score that its label picks.

        Labels are as for a loss, and a negative one picks none.
        """

    def gradient_function(self, data: Dataset) -> Callable[[], tuple[NDArray[np.float64], Weights]]:
        """A function that gives the means of these rows' totals, and the loss's gradient, with the penalties."""


class Carrier(Protocol):
    """Predicts from a fixed number of sequences, a few steps at a time."""

    def predict(self, X: Sequences, output: Output, continues: bool, is_refilled: bool) -> NDArray[Any]:
        """With `continues`, it starts from the state that the last call left. One step that is not finite keeps it.

        `is_refilled` says that X has one step of each, and that the caller is likely to pass it again with new values.
        """


class SequenceEngine(NetworkEngine, Protocol):
    """That of a `SequenceNetwork`. If layers end in steps, `predict` gives them end to end, and totals sum them."""

    def carrier(self, rows: int) -> Carrier: ...


class PerceptronEngine(Engine, Protocol):
    perceptron: Perceptron

    def load(self, state: PerceptronState) -> None: ...

    def state(self) -> PerceptronState: ...

    def table(self, averaged: bool = True) -> NDArray[Any]:
        """(inputs + 1, neurons): the weights that predict, or with `averaged=False` the latest ones."""
