"""L-BFGS: SciPy's search, on a device's gradients."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import naming_bad_values
from backjit.learners.network import NetworkLearner
from backjit.model import Model
from backjit.network import flatten, unflatten
from backjit.optimizers import LBFGS
from backjit.training.epochs import Training
from backjit.training.progress import Progress

FLAT = 1e-2
"""SciPy also reports success when it is stuck. Convergence needs the gradient down to this share of the first."""


class LbfgsTraining(Training):
    """An epoch is one iteration, and its loss is that of the weights that it ends with."""

    learner: NetworkLearner
    _loaded: Any = None
    result: Any = None
    """SciPy's."""

    def run(self, progress: Progress) -> Model:
        from scipy.optimize import minimize

        engine = self.learner.engine
        settings = self.learner.engine.descent.optimizer
        assert isinstance(settings, LBFGS)
        if self.is_over:
            return self.finish()
        divisor = engine.descent.loss_divisor
        probe = engine.prober(self.data)  # the first loss and its largest slope
        first = list[float]()

        def evaluate(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            self._load(point)
            loss, gradients = probe()
            means = self.team.mean(np.append(flatten(gradients), loss / divisor), len(self.data))
            loss = float(means[-1])
            flat = means[:-1]
            if not first:
                first.extend([loss, float(np.abs(flat).max())])
            wall = settings.wall * (1 + abs(first[0]))
            return (loss, flat) if loss < wall and np.isfinite(flat).all() else (wall, np.zeros_like(point))

        def end_iteration(intermediate_result: Any) -> None:
            self._load(intermediate_result.x)
            self.end_epochs(np.array([[intermediate_result.fun * divisor * self.rows]]))
            progress.show(self.done, self.model.history)
            if self.is_over:
                raise StopIteration

        options: Any = {
            "maxcor": settings.memory,
            "gtol": settings.tolerance,
            "maxiter": self.epochs + 1,
            "maxfun": min(settings.evaluations, 2**31 - 1),
        }
        with naming_bad_values(self.data, self.learner.dtype):
            self.result = result = minimize(
                evaluate,
                flatten(engine.weights()),
                jac=True,
                method="L-BFGS-B",
                callback=end_iteration,
                options=options,
            )
            self._load(result.x)
            self._check(np.array([[result.fun * divisor * self.rows]]))
            self.learner.memory.converged |= bool(
                result.success and np.abs(result.jac).max() <= max(settings.tolerance, FLAT * first[1])
            )
            return self.finish()

    def _load(self, point: NDArray[np.float64]) -> None:
        if not np.array_equal(point, self._loaded):  # an iteration ends where its last trial was
            with np.errstate(over="ignore"):
                self.learner.engine.load(unflatten(point, self.learner.engine.network.shapes))
            self._loaded = point.copy()
