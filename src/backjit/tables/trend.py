"""What a regression's nets are spared: the targets' mean, size and linear trend; and the bounds on its predictions.

Nets see numbers that are held within training's range. Within it, a prediction stays near the range of the targets.
Beyond it, a prediction goes on along those slopes that are not chance: an id's would spoil it for later ids.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.kernels.scans import ROUNDING
from backjit.tables.shapes import clipped, with_margin

RIDGES = np.logspace(-6, 5, 23)
"""The penalties that are tried, for each row."""
NUMBERS_AT_ONCE = 1 << 18
FAR = 5
"""This many times the span of the quartiles."""
SURE = 4
"""A slope of this many standard errors is not chance."""
ENDLESS = np.finfo(float).max * np.array([[-1.0], [1.0]])


@dataclass(frozen=True, eq=False)
class Trend:
    """With x = numbers − centres, where a missing one is 0, and inner = clip(x, *reach):

    line = clip(inner @ slopes + means, *line_bounds)
    prediction = max(clip(line + sizes·(the nets' score), *bounds) + (x − inner) @ far_slopes, floors)
    """

    centres: NDArray[np.float64]  # (numbers,)
    reach: NDArray[np.float64]  # (2, numbers)
    slopes: NDArray[np.float64]  # (numbers, outputs)
    means: NDArray[np.float64]  # (outputs,)
    sizes: NDArray[np.float64]
    # Format 1 lacks the next four, and `saving` fills them in.
    far_slopes: NDArray[np.float64] = None  # type: ignore[assignment]
    line_bounds: NDArray[np.float64] = None  # type: ignore[assignment]  # (2, outputs), as is the next
    bounds: NDArray[np.float64] = None  # type: ignore[assignment]
    floors: NDArray[np.float64] = None  # type: ignore[assignment]  # 0 for an output that was never negative

    def parts(self, numbers: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The line, and what lies beyond training's range."""
        step = max(1, NUMBERS_AT_ONCE // max(1, len(self.centres)))
        lines = np.empty((len(numbers), len(self.means)))
        beyond = np.empty_like(lines)
        for start in range(0, len(numbers), step):
            centred = numbers[start : start + step] - self.centres
            centred[np.isnan(centred)] = 0
            inner = clipped(centred, *self.reach)
            # BLAS would wake its own threads, which then spin beside ours.
            np.einsum("ri,io->ro", inner, self.slopes, out=lines[start : start + step])
            np.einsum("ri,io->ro", centred - inner, self.far_slopes, out=beyond[start : start + step])
        return clipped(lines + self.means, *self.line_bounds), beyond

    def remove(self, numbers: NDArray[Any], targets: NDArray[Any]) -> NDArray[np.float64]:
        line, beyond = self.parts(numbers)
        rest: NDArray[np.float64] = (targets - line - beyond) / self.sizes
        return rest

    def restore(self, numbers: NDArray[Any], scores: NDArray[Any]) -> NDArray[np.float64]:
        line, beyond = self.parts(numbers)
        raw: NDArray[np.float64] = np.maximum(clipped(line + scores * self.sizes, *self.bounds) + beyond, self.floors)
        return raw

    def allowing(
        self, lows: NDArray[np.float64], highs: NDArray[np.float64], is_negative: NDArray[np.bool_]
    ) -> "Trend":
        """With bounds that these targets lie within, and no floor for an output that is now negative."""
        is_passed = np.array([lows < self.bounds[0], highs > self.bounds[1]])
        if not is_passed.any() and not is_negative.any():
            return self
        with np.errstate(over="ignore"):
            wanted = with_margin(np.minimum(lows, self.bounds[0]), np.maximum(highs, self.bounds[1]))
        floors = np.where(is_negative, ENDLESS[0], self.floors)
        return replace(self, bounds=np.where(is_passed, wanted, self.bounds), floors=floors)


def without_strays(targets: NDArray[np.float64]) -> NDArray[np.float64]:
    low, high = np.quantile(targets, [0.25, 0.75], axis=0)
    reach = np.where(high > low, FAR * (high - low), np.inf)
    kept: NDArray[np.float64] = targets.clip(low - reach, high + reach)
    return kept


def find_trend(
    numbers: NDArray[np.float64],
    targets: NDArray[np.float64],
    weights: NDArray[np.float64],
    number_ranges: NDArray[np.float64],
    target_ranges: NDArray[np.float64],
) -> Trend:
    """From a sample of the rows, and the lows and highs of them all.

    The far slopes must also hold beside curves of each column that has a long tail. So there is none for a target that
    goes with a column's logarithm, say.
    """
    shares = weights / weights.sum()
    roots = np.sqrt(shares)[:, None]
    missing = np.isnan(numbers)
    known = shares @ ~missing
    centres = np.divide(shares @ np.nan_to_num(numbers), known, out=np.zeros_like(known), where=known > 0)
    centred = np.where(missing, 0, numbers - centres)
    centred[:, np.sqrt(shares @ centred**2) <= ROUNDING * np.abs(centres)] = 0
    means = shares @ targets
    wanted = (targets - means) * roots
    slopes, sure = _ridge(centred * roots, wanted, shares)
    far_slopes = np.where(sure, slopes, 0)
    if (curves := _curves(centred)).size:
        others, sure = _ridge(np.hstack([centred, curves - shares @ curves]) * roots, wanted, shares)
        others = np.where(sure, others, 0)[: len(centres)]
        far_slopes = np.median([far_slopes, others, np.zeros_like(others)], axis=0)  # the gentler, if they agree
    rest = (targets - clipped(centred @ slopes + means, *target_ranges)) * roots
    whole = np.linalg.norm(wanted, axis=0)
    # What a line leaves of a straight target is rounding, which must not be blown up.
    sizes = np.maximum(np.linalg.norm(rest, axis=0), 1e-3 * whole)
    return Trend(
        centres=centres,
        reach=number_ranges - centres,
        slopes=slopes,
        means=means,
        sizes=np.where(whole <= ROUNDING * np.abs(means), 1e-3 * np.where(means == 0, 1, np.abs(means)), sizes),
        far_slopes=far_slopes,
        line_bounds=target_ranges,
        bounds=np.array(with_margin(*target_ranges)),
        floors=np.where(target_ranges[0] >= 0, 0, ENDLESS[0]),
    )


def _curves(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each column that has a long tail: its ranks, and something like its logarithm."""
    ordered = np.sort(numbers.T)
    lows, middles, highs = ordered[:, np.arange(1, 4) * len(numbers) // 4].T
    spreads = np.where(highs > lows, highs - lows, numbers.std(axis=0))
    tails = np.maximum(ordered[:, -1] - middles, middles - ordered[:, 0])
    curves = [np.empty((len(numbers), 0))]
    for place in np.flatnonzero((tails > FAR * spreads) & (spreads > 0)):
        if len(np.unique(ordered[place])) > 3:
            column = numbers[:, place]
            logarithm = np.arcsinh((column - middles[place]) / spreads[place])
            curves.append(np.column_stack([ordered[place].searchsorted(column), logarithm]))
    return np.hstack(curves)


def _ridge(
    inputs: NDArray[np.float64], wanted: NDArray[np.float64], shares: NDArray[np.float64]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The slopes, and whether each is sure. Both are (inputs, outputs).

    Each output has the penalty that best predicts each row when that row is left out of the fit, and has no slopes if
    its mean does better. A slope may be sure under any penalty, since columns that nearly repeat each other stand out
    only under a large one.
    """
    spreads = np.linalg.norm(inputs, axis=0)
    factors = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0)
    inputs = inputs * factors
    is_wide = inputs.shape[1] > len(inputs)
    powers, vectors = np.linalg.eigh(inputs @ inputs.T if is_wide else inputs.T @ inputs)
    kept = powers > 1e-12 * powers.max(initial=0)
    powers = powers[kept, None]
    # inputs = left · √powers · right.T
    other_side = (inputs.T if is_wide else inputs) @ vectors[:, kept] / np.sqrt(powers.T)
    left, right = (vectors[:, kept], other_side) if is_wide else (other_side, vectors[:, kept])
    pulls = left.T @ wanted
    shrinks = powers / (powers + RIDGES)
    freedoms = np.maximum(1 - shares[:, None] - left**2 @ shrinks, 1e-12)  # 1 less each row's leverage, the mean's too
    errors = np.array(
        [
            (((wanted - left @ (pulls * shrinks[:, [k]])) / freedoms[:, [k]]) ** 2).sum(axis=0)
            for k in range(len(RIDGES))
        ]
    )
    errors_of_mean = ((wanted / np.maximum(1 - shares[:, None], 1e-12)) ** 2).sum(axis=0)
    best = errors.argmin(axis=0)
    has_earned = errors.min(axis=0) < errors_of_mean * (1 - 4 / len(inputs))
    gains = shrinks / np.sqrt(powers)
    slopes = right @ (pulls * gains[:, best]) * factors[:, None]
    sure = np.zeros(slopes.shape, np.bool_)
    for k, variances in enumerate((right**2 @ gains**2).T):
        sure |= (right @ (pulls * gains[:, [k]])) ** 2 > SURE**2 * variances[:, None] * errors[k] / len(inputs)
    return np.where(has_earned, slopes, 0), sure
