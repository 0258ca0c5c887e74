"""What a regression's nets are spared: the targets' mean, size and linear trend.

Nets see numbers that are held within training's range, so beyond it the answer goes on along the trend.
That is only for slopes that are not chance: an id's would spoil the answers for later ids.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.kernels.scans import ROUNDING

RIDGES = np.logspace(-6, 4, 21)
"""The penalties that are tried, for each row."""
NUMBERS_AT_ONCE = 1 << 18
FAR = 5
"""This many times the span of the quartiles."""
SURE = 4
"""A slope of this many standard errors is not chance."""


@dataclass(frozen=True, eq=False)
class Trend:
    """answers = clip(numbers − centres, *reach) @ slopes + means + sizes·(the nets' answers).

    A missing number is its centre.
    """

    centres: NDArray[np.float64]  # (numbers,)
    reach: NDArray[np.float64]  # (2, numbers)
    slopes: NDArray[np.float64]  # (numbers, outputs)
    means: NDArray[np.float64]  # (outputs,)
    sizes: NDArray[np.float64]

    def line(self, numbers: NDArray[Any]) -> NDArray[np.float64]:
        step = max(1, NUMBERS_AT_ONCE // max(1, len(self.centres)))
        starts = range(0, len(numbers), step)
        parts = ((numbers[start : start + step] - self.centres).clip(*self.reach) for start in starts)
        # BLAS would wake its own threads, which then spin beside ours.
        lines = [np.einsum("ri,io->ro", np.where(np.isnan(part), 0, part), self.slopes) for part in parts]
        line: NDArray[np.float64] = np.concatenate(lines) + self.means
        return line

    def remove(self, numbers: NDArray[Any], targets: NDArray[Any]) -> NDArray[np.float64]:
        rest: NDArray[np.float64] = (targets - self.line(numbers)) / self.sizes
        return rest

    def restore(self, numbers: NDArray[Any], answers: NDArray[Any]) -> NDArray[np.float64]:
        raw: NDArray[np.float64] = self.line(numbers) + answers * self.sizes
        return raw


def without_strays(targets: NDArray[np.float64]) -> NDArray[np.float64]:
    low, high = np.quantile(targets, [0.25, 0.75], axis=0)
    reach = np.where(high > low, FAR * (high - low), np.inf)
    clipped: NDArray[np.float64] = targets.clip(low - reach, high + reach)
    return clipped


def find_trend(numbers: NDArray[np.float64], targets: NDArray[np.float64], weights: NDArray[np.float64]) -> Trend:
    """A column with a long tail is fitted beside curves of itself, which are then left to the nets.

    So its slope is what holds far out: none for a target that goes with its logarithm, say.
    """
    shares = weights / weights.sum()
    missing = np.isnan(numbers)
    centres = np.divide(shares @ np.nan_to_num(numbers), known := shares @ ~missing, out=known * 0.0, where=known > 0)
    means = shares @ targets
    roots = np.sqrt(shares)[:, None]
    count = numbers.shape[1]
    centred = np.where(missing, 0, numbers - centres)
    wanted = (targets - means) * roots
    centred *= np.sqrt(shares @ centred**2) > ROUNDING * np.abs(centres)
    curves = _curves(centred)
    slopes, sure = (part[:count] for part in _ridge(np.hstack([centred, curves - shares @ curves]) * roots, wanted))
    endless = np.finfo(float).max * np.array([[-1], [1]])
    sizes, whole = (np.linalg.norm(part, axis=0) for part in (wanted - centred @ slopes * roots, wanted))
    # What a line leaves of a straight target is rounding, which must not be blown up.
    constant = whole <= ROUNDING * np.abs(means)
    return Trend(
        centres,
        np.where(sure, endless, [centred.min(axis=0), centred.max(axis=0)]),
        slopes,
        means,
        np.where(constant, 1e-3 * (np.abs(means) + (means == 0)), np.maximum(sizes, 1e-3 * whole)),
    )


def _curves(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each column that has a long tail: its ranks, and something like its logarithm."""
    ordered = np.sort(numbers.T)
    curves = [np.empty((len(numbers), 0))]
    for column, ranked in zip(numbers.T, ordered, strict=True):
        low, middle, high = ranked[np.arange(1, 4) * len(ranked) // 4]
        spread = high - low or column.std()
        if max(ranked[-1] - middle, middle - ranked[0]) > FAR * spread > 0 and len(np.unique(ranked)) > 3:
            curves.append(np.column_stack([ranked.searchsorted(column), np.arcsinh((column - middle) / spread)]))
    return np.hstack(curves)


def _ridge(inputs: NDArray[np.float64], wanted: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The slopes, and whether each input surely has one.

    Each output has the penalty that generalised cross-validation prefers (Golub, Heath and Wahba, 1979). A slope may
    be sure under any penalty, since columns that nearly repeat each other stand out only under a large one.
    """
    spreads = np.linalg.norm(inputs, axis=0)
    factors = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0)
    inputs = inputs * factors
    wide = inputs.shape[1] > len(inputs)
    powers, axes = np.linalg.eigh(inputs @ inputs.T if wide else inputs.T @ inputs)
    pulls = axes.T @ (wanted if wide else inputs.T @ wanted)
    powers = np.maximum(powers, 0)[:, None]
    axes = inputs.T @ axes if wide else axes
    tries = np.array([axes @ (pulls / (powers + ridge)) for ridge in RIDGES])
    errors = np.array([((wanted - inputs @ slopes) ** 2).sum(axis=0) for slopes in tries])
    freedom = np.maximum(len(inputs) - 2 - (powers / (powers + RIDGES)).sum(axis=0), 1e-9)
    noises = len(inputs) * errors / freedom[:, None] ** 2
    best = noises.argmin(axis=0)
    gains = axes**2 @ ((1 if wide else powers) / (powers + RIDGES) ** 2)  # from the noise's variance to a slope's
    variances = gains.T[:, :, None] * noises[:, None]
    return tries[best, :, np.arange(len(best))].T * factors[:, None], (tries**2 > SURE**2 * variances).any(axis=(0, 2))
