"""The vectorised elementary functions, against the errors that their module states."""

import numba
import numpy as np
import pytest
from scipy import special

from backjit.cpu.machine import lanes_of
from backjit.cpu.simd.vectors import Formula, apply, load, matrix, store


def evaluate(name, x):
    formula, real, lanes = Formula(lambda xp, x: getattr(xp, name)(x)), x.dtype.type, lanes_of(x.dtype)

    @numba.njit
    def in_place(address, size):
        row = matrix(address, 0, real)
        for start in range(0, size, lanes):
            store(row, 0, start, apply(formula, load(row, 0, start)))

    values = np.resize(x, len(x) + lanes)
    in_place(values.ctypes.data, len(x))
    return values[: len(x)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "erfc"])
def test_error_in_ulp_and_special_values(name, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    reach = np.log(limits.max) - 2
    x = np.concatenate([rng.uniform(-reach, reach, 20_000), rng.uniform(-3, 3, 20_000), rng.normal(0, 1e-5, 1000)])
    x = {"log": np.exp(x), "log1p": np.expm1(x[x > -10]), "erfc": x[x * x < reach - 5]}.get(name, x).astype(dtype)
    specials = np.array([np.nan, 0, np.inf, -np.inf, 1e30, -1e30], dtype)
    exact = special.erfc if name == "erfc" else getattr(np, name)
    found = evaluate(name, np.concatenate([x, specials]))
    with np.errstate(all="ignore"):
        expected = exact(np.concatenate([x, specials]).astype(float)).astype(dtype)
    ulps = np.abs(found[: len(x)] - expected[: len(x)]) / np.spacing(np.abs(expected[: len(x)]))
    assert (ulps <= (16 + x * x if name == "erfc" else 4)).all(), ulps.max()
    np.testing.assert_allclose(found[len(x) :], expected[len(x) :], rtol=16 * limits.eps)
