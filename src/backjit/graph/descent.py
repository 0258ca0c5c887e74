"""How a network steps: its optimiser, the schedule's clock, penalties, clipping and the seed of its dropout."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.compiler.formulas import Math, Value
from backjit.optimizers import LBFGS, SGD, Optimizer, Rule
from backjit.schedules import Clock, FromFunction, Schedule, cosine, on_plateau
from backjit.utils.arguments import real_number
from backjit.utils.patience import Patience

PLATEAU_TOLERANCE = 1e-4


def penalty(xp: Math, weight: Value, l1: Value, l2: Value) -> tuple[Value, Value]:
    """l1·|w| + l2·w²/2, and its slope."""
    value = l1 * xp.abs(weight) + 0.5 * l2 * weight * weight
    slope = l2 * weight + xp.where(weight > 0.0, l1, xp.where(weight < 0.0, -l1, 0.0))
    return value, slope


def clip_factor(xp: Math, squares: Value, clip_norm: Value) -> tuple[Value]:
    """What brings a gradient with this sum of squares within the norm, as `torch.nn.utils.clip_grad_norm_` has it."""
    factor = clip_norm / (xp.sqrt(squares) + 1e-6)
    return (xp.where(factor > 1.0, 1.0, factor),)


@dataclass(frozen=True)
class Descent:
    optimizer: Optimizer | LBFGS
    l1: float = 0.0
    l2: float = 0.0
    clip_norm: float | None = None
    seed: int = 0
    epoch_steps: int = 1
    total_steps: int = 0
    plateau_cut: float = 1.0  # all that `on_plateau` has multiplied the rate by
    plateau_best: float = math.inf
    plateau_waited: int = 0
    l2_per_row: bool = False  # whether each batch divides l2 by its rows
    loss_divisor: int = 1  # the history divides the loss by this, but not the penalties. It changes no gradient.

    @property
    def rule(self) -> Rule:
        return self._optimizer.rule

    @property
    def penalises(self) -> bool:
        return self.l1 > 0 or self.l2 > 0

    @property
    def needs_whole_gradient(self) -> bool:
        """Whether the gradient is stored and worked on before a step. Else each tile steps as soon as it is summed."""
        return self.penalises or self.clip_norm is not None

    @property
    def watches_epochs(self) -> bool:
        return isinstance(self._optimizer.rate, on_plateau)

    @property
    def last_step(self) -> float:
        """After it, the rate is 0 for good."""
        rate = self._optimizer.rate
        if isinstance(rate, cosine) and not rate.final:
            return rate.steps or self.total_steps
        return math.inf

    @property
    def is_known_ahead(self) -> bool:
        """Whether rates may be worked out for steps that may never come. A user's function need not have them."""
        return not isinstance(self._optimizer.rate, FromFunction)

    def for_training(self, seed: int, epoch_steps: int, epochs: int) -> "Descent":
        descent = replace(self, seed=seed, epoch_steps=epoch_steps, total_steps=epoch_steps * epochs)
        descent.rates(0, 1)  # a schedule that cannot work says so now
        return descent

    def rates(self, steps_done: int, steps: int) -> NDArray[np.float64] | float:
        rate: Any = self._optimizer.rate
        if isinstance(rate, Schedule):
            rate = rate.at(Clock(np.arange(steps, dtype=np.float64) + steps_done, self.epoch_steps, self.total_steps))
        scaled: NDArray[np.float64] | float = rate * self.plateau_cut
        return scaled

    def table(self, steps_done: int, steps: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        """The rule's coefficients for the next steps, a row for each."""
        table = np.empty((steps, self.rule.coefficients), dtype)
        numbers = np.arange(steps, dtype=np.float64) + (steps_done + 1)
        with np.errstate(over="ignore"):  # an infinite rate is reported as divergence
            for column, values in enumerate(self._optimizer.coefficients(self.rates(steps_done, steps), numbers)):
                table[:, column] = values
        return table

    def after_epoch(self, loss: float) -> "Descent":
        """With the rate cut, if the schedule is `on_plateau` and the loss has stopped falling."""
        schedule = self._optimizer.rate
        if not isinstance(schedule, on_plateau):
            return self
        improved = loss + PLATEAU_TOLERANCE * abs(loss) < self.plateau_best
        patience = Patience(schedule.patience, self.plateau_waited)
        patience.note(improved)
        if patience.has_run_out:
            return replace(self, plateau_cut=self.plateau_cut * schedule.factor, plateau_waited=0)
        return replace(self, plateau_best=loss if improved else self.plateau_best, plateau_waited=int(patience.waited))

    @property
    def _optimizer(self) -> Optimizer:
        """L-BFGS asks a device for gradients alone, so it stands there as the rule with no state."""
        return SGD() if isinstance(self.optimizer, LBFGS) else self.optimizer


def checked_descent(optimizer: Optimizer | LBFGS, l1: Any, l2: Any, clip_norm: Any) -> Descent:
    """From the user's keywords."""
    clip_norm = None if clip_norm is None else real_number("clip_norm", clip_norm, positive=True)
    return Descent(optimizer, real_number("l1", l1), real_number("l2", l2), clip_norm)
