"""L-BFGS: SciPy's search, on a device's gradients."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import naming_bad_values
from backjit.graph.parameters import flatten, unflatten
from backjit.learning.learner import Learner
from backjit.learning.progress import Progress
from backjit.learning.trainer import Trainer

FLAT = 1e-2
"""SciPy also reports success when it is stuck. Convergence needs the gradient down to this share of the first."""


class LbfgsTrainer(Trainer):
    """An epoch is one iteration, and its loss is that of the weights that it ends with."""

    result: Any = None
    """SciPy's."""
    _loaded: Any = None
    _means: NDArray[np.float64]  # of the totals, at the latest trial
    _first_loss: float | None = None
    _first_slope = 0.0

    def run(self, progress: Progress) -> Learner:
        from scipy.optimize import minimize

        learner = self.learner
        settings = learner.traits.line_search
        assert settings is not None
        if self.is_over:
            return self.finish()
        loss_and_gradient = learner.gradient_function(self.data)

        def evaluate(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            self._load(point)
            own_means, gradient = loss_and_gradient()
            means = self.comm.mean(np.append(own_means, flatten(gradient)), self.data.target_count)
            self._means, slopes = np.split(means, [len(own_means)])
            loss = float(self._means[-1]) / learner.traits.loss_divisor
            if self._first_loss is None:
                self._first_loss = loss
                self._first_slope = float(np.abs(slopes).max())
            wall = settings.wall * (1 + abs(self._first_loss))
            return (loss, slopes) if loss < wall and np.isfinite(slopes).all() else (wall, np.zeros_like(point))

        def end_iteration(intermediate_result: Any) -> None:
            self._load(intermediate_result.x)
            self.end_epochs(self._totals(intermediate_result.fun))
            progress.show(self.epochs_done, learner.metadata.history)
            if self.is_over:
                raise StopIteration

        options: Any = {
            "maxcor": settings.memory,
            "gtol": settings.tolerance,
            "ftol": self._options.least_fall,
            "maxiter": self.last_epoch + 1,
            "maxfun": min(settings.evaluations, 2**31 - 1),
        }
        with naming_bad_values(self.data, learner.setup.dtype):
            start = flatten(learner.weights())
            self.result = minimize(
                evaluate, start, jac=True, method="L-BFGS-B", callback=end_iteration, options=options
            )
            self._load(self.result.x)
            self._check(self._totals(self.result.fun))
            is_flat = np.abs(self.result.jac).max() <= max(settings.tolerance, FLAT * self._first_slope)
            learner.metadata.converged |= bool(self.result.success and is_flat)
            return self.finish()

    def _totals(self, loss: float) -> NDArray[np.float64]:
        return np.array([[*self._means[:-1] * self.rows, loss * self.learner.traits.loss_divisor * self.rows]])

    def _load(self, point: NDArray[np.float64]) -> None:
        if not np.array_equal(point, self._loaded):  # an iteration ends where its last trial was
            with np.errstate(over="ignore"):
                self.learner.initialize(unflatten(point, self.learner.traits.parameters))
            self._loaded = point.copy()
