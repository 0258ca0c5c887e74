"""Activations and losses that users write, checked and made into formulas."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from backjit.compiler.formulas import on_numpy
from backjit.tracing import Recorded, record

STEP = 1e-6
TOLERANCE = 1e-4


@dataclass(frozen=True, init=False, repr=False)
class _Custom:
    """It keeps what the functions did when it was made, and not the functions themselves."""

    name: str
    formula: Recorded

    def _take(self, function: Any, derivative: Any, points: list[Any]) -> None:
        formula = record({"function": function, "derivative": derivative}, arity=len(points))
        _check(formula, function, points)
        object.__setattr__(self, "name", getattr(function, "__name__", "function"))
        object.__setattr__(self, "formula", formula)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name}, ...)"


class CustomActivation(_Custom):
    """`function(z)` and `derivative(z)` are plain Python on one number. They are compiled into the kernels."""

    def __init__(self, function: Callable[[float], float], derivative: Callable[[float], float]) -> None:
        self._take(function, derivative, [_scores()])
        with np.errstate(all="ignore"):
            at_zero = self.formula(on_numpy(), np.float64(0))
        if not np.isfinite(at_zero).all():
            raise ValueError(
                f"function and derivative must be finite at 0, but are {float(at_zero[0])} and {float(at_zero[1])}"
            )


class CustomLoss(_Custom):
    """`function(score, target)` is one output's loss, and `derivative` its slope in the score. Outputs are summed.

    Like "squared" it regresses, unless `classes` is given; then targets are 0 and 1.
    """

    def __init__(self, function: Callable[[float, float], float], derivative: Callable[[float, float], float]) -> None:
        scores = _scores()
        self._take(function, derivative, [scores, np.resize([0, 1, 0.3, 2, -1, 7, 40], len(scores))])


def restore_custom(kind: type, name: str, formula: Recorded) -> Any:
    """From the fields that a file holds."""
    formula.check(arity=1 if kind is CustomActivation else 2, results=2)
    custom: Any = object.__new__(kind)
    vars(custom).update(name=str(name), formula=formula)
    return custom


def _scores() -> Any:
    """Irregular, so that none falls on a kink."""
    return np.random.default_rng(0).standard_normal(140) * np.resize([0.3, 1, 3, 10, 30], 140)


def _check(formula: Recorded, function: Callable[..., float], points: list[Any]) -> None:
    """Against finite differences and against the function itself, wherever it is defined."""
    scores, *rest = points
    with np.errstate(all="ignore"):
        (values, slopes), (above, _), (below, _) = (
            np.broadcast_arrays(*formula(on_numpy(), scores + h, *rest), scores)[:2] for h in (0, STEP, -STEP)
        )
        differences = (above - below) / (2 * STEP)
        if not np.isfinite(differences).any():
            raise ValueError("function is not finite at any point tried, so its derivative cannot be checked")
        for index in np.flatnonzero(np.isfinite(differences)):
            point = [float(axis[index]) for axis in points]
            where = ", ".join(f"{number:.4g}" for number in point)
            if not np.isclose(function(*point), values[index], rtol=1e-5):
                raise ValueError(f"function must depend on its arguments alone, but gave two answers at ({where})")
            if np.isfinite(slopes[index]) and not np.isclose(
                slopes[index], differences[index], TOLERANCE, TOLERANCE + 1e-9 * abs(values[index])
            ):
                raise ValueError(
                    f"derivative({where}) is {slopes[index]:.6g}, but function's slope is {differences[index]:.6g}"
                )
