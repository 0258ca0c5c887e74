"""Functions as series, for the targets that lack them."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from backjit.compiler.formulas import Value

ERFC_TERMS = {32: 10, 64: 23}
"""By bits of precision: the terms that bring the series under half an ULP."""


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule; the constant term comes first."""
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = x * total + coefficient
    return total


@cache
def _erfc_coefficients(terms: int) -> list[float]:
    """Fit erfc(x)·exp(x²)/t in powers of 2t − 1, where t = 3/(3 + x). It is smooth all the way out to x = ∞."""
    from numpy.polynomial import chebyshev
    from numpy.polynomial.polynomial import polyadd, polyval
    from scipy.special import erfcx

    u = chebyshev.chebpts1(8 * terms)
    t = (u + 1) / 2
    wanted = erfcx(3 / t - 3) / t
    fit: Any = np.zeros(1)
    for _ in range(2):  # the second round fits what the first lost to rounding
        missing = wanted - polyval(u, fit)
        fit = polyadd(fit, chebyshev.cheb2poly(chebyshev.chebfit(u, missing, terms - 1)))
    return list(map(float, fit))


def erfc(xp: Any, x: Value, bits: int) -> Value:
    t = 3.0 / (3.0 + xp.abs(x))
    tail = xp.exp(-(x * x)) * (t * polynomial(2.0 * t - 1.0, _erfc_coefficients(ERFC_TERMS[bits])))
    return xp.where(x < 0.0, 2.0 - tail, tail)
