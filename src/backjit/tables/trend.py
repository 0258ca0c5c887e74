"""What a regression's nets are spared: the targets' mean, size and linear trend.

Nets see numbers that are held within training's range, so beyond it the answer goes on along the trend.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.scans import ROUNDING

RIDGES = np.logspace(-6, 4, 21)
"""The penalties that are tried, for each row."""
NUMBERS_AT_ONCE = 1 << 18


@dataclass(frozen=True, eq=False)
class Trend:
    """answers = (numbers − centres) @ slopes + means + sizes·(the nets' answers). A missing number is its centre."""

    centres: NDArray[np.float64]  # (numbers,)
    slopes: NDArray[np.float64]  # (numbers, outputs)
    means: NDArray[np.float64]  # (outputs,)
    sizes: NDArray[np.float64]

    def line(self, numbers: NDArray[Any]) -> NDArray[np.float64]:
        step = max(1, NUMBERS_AT_ONCE // max(1, len(self.centres)))
        parts = (numbers[start : start + step] - self.centres for start in range(0, len(numbers), step))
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


def find_trend(numbers: NDArray[np.float64], targets: NDArray[np.float64], weights: NDArray[np.float64]) -> Trend:
    """Ridge regression, with the penalty that generalised cross-validation prefers (Golub, Heath and Wahba, 1979)."""
    shares, missing = weights / weights.sum(), np.isnan(numbers)
    centres = np.divide(shares @ np.nan_to_num(numbers), known := shares @ ~missing, out=known * 0.0, where=known > 0)
    means, roots = shares @ targets, np.sqrt(shares)[:, None]
    inputs, wanted = np.where(missing, 0, numbers - centres) * roots, (targets - means) * roots
    spreads = np.linalg.norm(inputs, axis=0)
    factors = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > ROUNDING * np.abs(centres))
    inputs *= factors
    wide = inputs.shape[1] > len(inputs)
    powers, axes = np.linalg.eigh(inputs @ inputs.T if wide else inputs.T @ inputs)
    axes = inputs.T @ axes if wide else axes  # then each has a length of √power, and else of 1
    pulls, powers = axes.T @ (inputs.T @ wanted), np.maximum(powers, 1e-12)[:, None]
    pulls = pulls / powers if wide else pulls
    tries = [axes @ (pulls / (powers + ridge)) for ridge in RIDGES]
    errors = np.array([((wanted - inputs @ slopes) ** 2).sum(axis=0) for slopes in tries])
    freedom = 1 - (1 + (powers / (powers + RIDGES)).sum(axis=0)) / (len(inputs) + 1e-9)
    best = (errors / np.maximum(freedom - 1 / len(inputs), 1e-9)[:, None] ** 2).argmin(axis=0)
    slopes = np.column_stack([tries[ridge][:, output] for output, ridge in enumerate(best)]) * factors[:, None]
    sizes, whole = np.sqrt(errors[best, np.arange(len(best))]), np.linalg.norm(wanted, axis=0)
    # What a line leaves of a straight target is rounding, which must not be blown up.
    sizes = np.where(
        whole > ROUNDING * np.abs(means), np.maximum(sizes, 1e-3 * whole), 1e-3 * (np.abs(means) + (means == 0))
    )
    return Trend(centres, slopes, means, sizes)
