"""L-BFGS: SciPy's search, on a device's gradients."""

import math
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import naming_bad_values
from backjit.learners.network import NetworkLearner
from backjit.model import Model
from backjit.network import Weights
from backjit.optimizers import LBFGS
from backjit.training.epochs import Training
from backjit.training.progress import Progress

FLAT = 1e-2
"""SciPy also reports success when it is stuck. Convergence needs the gradient down to this share of the first."""


class LbfgsTraining(Training):
    """An epoch is one iteration, and its loss is that of the weights that it ends with."""

    learner: NetworkLearner
    result: Any = None
    """SciPy's."""

    def run(self, progress: Progress) -> Model:
        from scipy.optimize import minimize

        engine, settings = self.learner.engine, self.learner.engine.descent.optimizer
        assert isinstance(settings, LBFGS)
        if self.is_over:
            return self.finish()
        divisor = engine.descent.loss_divisor
        probe, first = engine.prober(self.data), list[float]()  # the first loss and its largest slope

        def evaluate(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            self._load(point)
            loss, gradients = probe()
            loss, flat = loss / divisor, _flat(gradients)
            if not first:
                first.extend([loss, float(np.abs(flat).max())])
            wall = settings.wall * (1 + abs(first[0]))
            return (loss, flat) if loss < wall and np.isfinite(flat).all() else (wall, np.zeros_like(point))

        def end_iteration(intermediate_result: Any) -> None:
            self._load(intermediate_result.x)
            self.end_epochs(np.array([[intermediate_result.fun * divisor * len(self.data)]]))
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
                evaluate, _flat(engine.weights()), jac=True, method="L-BFGS-B", callback=end_iteration, options=options
            )
            self._load(result.x)
            self._check(np.array([[result.fun * divisor * len(self.data)]]))
            self.learner.memory.converged |= bool(
                result.success and np.abs(result.jac).max() <= max(settings.tolerance, FLAT * first[1])
            )
            return self.finish()

    def _load(self, point: NDArray[np.float64]) -> None:
        shapes = self.learner.engine.network.shapes
        pieces = iter(np.split(point, list(accumulate(math.prod(shape) for block in shapes for shape in block))))
        with np.errstate(over="ignore"):
            self.learner.engine.load([tuple(next(pieces).reshape(shape) for shape in block) for block in shapes])


def _flat(weights: Weights) -> NDArray[np.float64]:
    return np.concatenate([array.ravel() for arrays in weights for array in arrays], dtype=np.float64)
