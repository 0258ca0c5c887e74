"""The twin of scikit-learn's `BernoulliRBM`."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from time import perf_counter
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import NDArray
from sklearn import neural_network
from sklearn.utils import check_random_state

from backjit.boltzmann.assembly import MachineOptions, train_machine
from backjit.boltzmann.models import BoltzmannMachine
from backjit.compiler.randomness import scramble
from backjit.data.sparse import as_sparse_rows, is_sparse
from backjit.graph.parameters import Weights
from backjit.learning.boltzmann.generating import visible_means
from backjit.learning.fingerprints import sparse_row_keys
from backjit.learning.learner import Learner
from backjit.learning.prepared_data import check_weights
from backjit.learning.progress import showing_progress
from backjit.optimizers import SGD
from backjit.sklearn.base import ADDED_CONSTRAINTS, Twin, all_or_nothing
from backjit.utils.communicator import SINGLE_PROCESS


@dataclass(eq=False, repr=False)
class BernoulliRBM(Twin, neural_network.BernoulliRBM):
    """scikit-learn's parameters and attributes, with `device` and `threads`.

    It learns as scikit-learn's does: by persistent chains and plain descent, on the rows in order, from biases of zero.
    `train_rbm` has better defaults.
    """

    n_components: int = 256
    _: KW_ONLY
    learning_rate: float = 0.1
    batch_size: int = 10
    n_iter: int = 10
    verbose: int = 0
    random_state: Any = None
    device: str = "cpu"
    threads: int | None = None

    _coefficient_names: ClassVar = ("components_", "intercept_hidden_", "intercept_visible_")
    _parameter_constraints: ClassVar = neural_network.BernoulliRBM._parameter_constraints | {
        name: ADDED_CONSTRAINTS[name] for name in ("device", "threads")
    }

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        self._validate_params()
        X = self._check_rows(X, reset=True)
        self._keep(self._trained(X, self.n_iter, check_random_state(self.random_state)))
        return self

    @all_or_nothing
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """One pass over these rows, in steps of `batch_size`."""
        if not self.__sklearn_is_fitted__():
            self._validate_params()
            self._keep(self._trained(self._check_rows(X, reset=True), 0, self._random()))
        machine, rows = self._predicting(X)
        machine._versions.change(self._at_own_rate)
        self._keep(cast(BoltzmannMachine, machine).update(rows))
        return self

    def transform(self, X: Any) -> NDArray[Any]:
        """The probability that each hidden unit is on."""
        machine, rows = self._predicting(X)
        return machine.transform(rows)

    def gibbs(self, v: Any) -> NDArray[np.bool_]:
        """The visible units after one step of Gibbs sampling from these."""
        is_one_row = not is_sparse(v) and np.ndim(v) == 1
        machine, rows = self._predicting(np.atleast_2d(v) if is_one_row else v)
        random = self._random()
        probabilities = machine.transform(rows)
        hidden = (random.uniform(size=probabilities.shape) < probabilities).astype(np.uint8)
        means = machine._versions.read(visible_means, hidden)
        visible: NDArray[np.bool_] = random.uniform(size=means.shape) < means
        return visible[0] if is_one_row else visible

    def score_samples(self, X: Any) -> NDArray[np.float64]:
        """Each row's log pseudo-likelihood, estimated by flipping one unit that is picked at random."""
        return _pseudo_likelihood(*self._predicting(X), check_random_state(self.random_state))

    @cached_property
    def components_(self) -> NDArray[Any]:
        return self._folded[0][0].T.copy()

    @cached_property
    def intercept_hidden_(self) -> NDArray[Any]:
        return self._folded[0][1].copy()

    @cached_property
    def intercept_visible_(self) -> NDArray[Any]:
        return self._folded[0][2].copy()

    @property
    def h_samples_(self) -> NDArray[Any]:
        """The hidden states of the chains."""
        self._require_model()
        chains: NDArray[Any] = self._model._versions.read(lambda learner: learner.engine.weights()[-1][-1])
        return chains

    @property
    def _n_features_out(self) -> int:
        return len(self._folded[0][1])

    def _fold(self) -> Weights:
        return self._model.weights

    def _unfold(self, learner: Learner, weights: Weights) -> Weights:
        return check_weights(weights, learner.traits.parameters, learner.setup.dtype, "the coefficients")

    def _shown(self) -> Weights:
        return [(np.transpose(self.components_), self.intercept_hidden_, self.intercept_visible_)]

    def _random(self) -> np.random.RandomState:
        """The generator that goes on from call to call."""
        if "random_state_" not in vars(self):
            self.random_state_: np.random.RandomState = check_random_state(self.random_state)
        return self.random_state_

    def _at_own_rate(self, draft: Any, _: Learner) -> Learner:
        draft.engine.descent = replace(draft.engine.descent, optimizer=SGD(self.learning_rate))
        return cast(Learner, draft)

    def _trained(self, X: Any, epochs: int, random: np.random.RandomState) -> BoltzmannMachine:
        inputs = X.shape[1]
        matrix = random.normal(0, 0.01, (self.n_components, inputs)).T
        last = perf_counter()

        def report(machine: BoltzmannMachine) -> None:
            nonlocal last
            epoch = len(machine.history["pseudo_likelihood_loss"])
            score = _pseudo_likelihood(machine, X, check_random_state(0)).mean()
            seconds = perf_counter() - last
            print(f"[{type(self).__name__}] Iteration {epoch}, pseudo-likelihood = {score:.2f}, time = {seconds:.2f}s")
            last += seconds

        options = MachineOptions(
            optimizer=SGD(self.learning_rate),
            epochs=epochs,
            batch_size=self.batch_size,
            shuffle=False,
            seed=int(random.randint(2**31)),
            initial_weights=[(matrix, np.zeros(self.n_components), np.zeros(inputs))],
            dtype=np.float32 if X.dtype == np.float32 else np.float64,
            device=self.device,
            threads=self.threads,
            takes_any_values=True,
            callback=report if self.verbose else None,
        )
        with showing_progress(False) as progress:
            return BoltzmannMachine(train_machine(X, self.n_components, options, SINGLE_PROCESS, progress))


def _pseudo_likelihood(machine: Any, X: Any, random: np.random.RandomState) -> NDArray[np.float64]:
    """A row's own values pick its unit, so that other rows leave its score alone. Its repeats take the next units."""
    from scipy.sparse import csr_array

    rows, inputs = X.shape
    entries = csr_array(X.astype(np.float64))
    entries.eliminate_zeros()
    keys: Any = scramble(sparse_row_keys(as_sparse_rows(entries)) + np.uint64(random.randint(2**31)))
    order = keys.argsort()
    repeats = np.empty(rows, np.int64)
    repeats[order] = np.arange(rows) - keys[order].searchsorted(keys[order])
    picked = np.arange(rows), ((keys % np.uint64(inputs)).astype(np.int64) + repeats) % inputs
    X = entries if is_sparse(X) else X
    flips = csr_array((1 - 2.0 * X[picked], picked), X.shape)
    rise = machine.free_energy(X + flips) - machine.free_energy(X)
    scores: NDArray[np.float64] = -inputs * np.logaddexp(0, -rise)
    return scores
