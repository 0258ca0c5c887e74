"""Users' own activations and losses."""

import math
import pickle
import random
from functools import partial
from math import exp

import numba
import numpy as np
import pytest
import scipy.special

import backjit as bj
from tests.helpers import assert_close, blobs, fit, python

X, Y = blobs()


def logistic(z):
    return 1 / (1 + exp(-z))


compiled = numba.njit(logistic)
TWINS = {
    "relu": (lambda z: max(0, z), lambda z: float(z > 0)),
    "leaky_relu": (lambda z: np.where(z > 0, z, 0.01 * z), lambda z: 1 if z > 0 else 0.01),
    "tanh": (math.tanh, lambda z: 1 - np.tanh(z) ** 2),
    "sigmoid": (scipy.special.expit, lambda z: compiled(z) * (1 - logistic(z))),
    "elu": (lambda z: z if z >= 0 else math.e**z - 1, lambda z: np.exp(np.minimum(z, 0))),
    "gelu": (
        lambda z: z * (1 + math.erf(z / math.sqrt(2))) / 2,
        lambda z: (1 + math.erf(z / 2**0.5)) / 2 + z * math.exp(-(z**2) / 2) / math.sqrt(2 * math.pi),
    ),
}


@pytest.mark.parametrize("name", TWINS)
def test_a_custom_activation_trains_as_its_built_in_twin(name):
    start = fit(X, Y, epochs=0).weights
    custom, built_in = (
        fit(X, Y, [bj.Dense(9, activation), bj.Dense(3)], initial_weights=start, dtype="float64")
        for activation in (bj.CustomActivation(*TWINS[name]), name)
    )
    assert_close(custom.weights, built_in.weights, 1e-10)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_periodic_activation_pickles_though_it_is_a_lambda(dtype):
    wave = bj.CustomActivation(lambda z: np.sin(3 * z) + math.atan(z), lambda z: 3 * math.cos(3 * z) + 1 / (1 + z * z))
    model = pickle.loads(pickle.dumps(fit(X, X, [bj.Dense(5), bj.Activation(wave)], loss="squared", dtype=dtype)))
    z = model.transform(X, 0)
    assert_close(model.predict(X), np.sin(3 * z) + np.arctan(z), 1e-5)


def test_a_custom_loss_trains_as_its_built_in_twin():
    huber = bj.CustomLoss(
        lambda z, t: (z - t) ** 2 / 2 if abs(z - t) < 1 else abs(z - t) - 0.5, lambda z, t: np.clip(z - t, -1, 1)
    )
    custom, built_in = (fit(X, X[:, :3], loss=loss, dtype="float64") for loss in (huber, "huber"))
    assert_close(custom.weights, built_in.weights, 1e-12)
    assert_close(custom.history["loss"], built_in.history["loss"], 1e-12)


def forever(z):
    while z > 1:
        z = z / 2
    return z


@pytest.mark.parametrize(
    ("function", "derivative", "error", "words"),
    [
        (math.tanh, lambda z: 1 - z * z, ValueError, r"derivative\(.*slope is"),
        (lambda z: scipy.special.jv(1, z), math.cos, TypeError, "function cannot be compiled: it calls jv"),
        (math.sin, lambda z: math.gamma(z), TypeError, "derivative cannot be compiled: it calls gamma"),
        (lambda z: min(max(z, 0), 6), lambda z: float(z > 0), ValueError, "is 1, but function's slope is 0"),
        (lambda z: str(z), math.cos, TypeError, "which is not a number"),
        (lambda z: z.clip(0), math.cos, TypeError, r"it uses \.clip"),
        (lambda a, b: a, math.cos, TypeError, "missing 1 required.*function of 1 number"),
        (forever, math.cos, TypeError, "a loop whose length depends on its argument"),
        (lambda z: z + random.random(), lambda z: 1, ValueError, "depend on its arguments alone"),
        (lambda z: math.log(abs(z)), lambda z: 1 / z, ValueError, "must be finite at 0"),
    ],
)
def test_a_bad_function_gets_a_readable_error(function, derivative, error, words):
    with pytest.raises(error, match=words):
        bj.CustomActivation(function, derivative)


def test_a_bare_function_is_pointed_to_custom_activation():
    with pytest.raises(TypeError, match="CustomActivation"):
        bj.Dense(3, math.tanh)


def test_an_edited_function_runs_no_stale_code(tmp_path):
    code = """
        import sys, backjit as bj
        SLOPE = float(sys.argv[1])
        def line(z): return SLOPE * z
        layers = [bj.Dense(1, bj.CustomActivation(line, lambda z: SLOPE))]
        print(bj.train(layers, [[0]], [0], loss="squared", epochs=0, initial_weights=[([[1]], [0])]).predict([[1]])[0])
    """
    runs = [python(code, slope, NUMBA_CACHE_DIR=tmp_path) for slope in (2, 3, 2)]
    assert [float(run.stdout) for run in runs] == [2, 3, 2]
    assert ["compiling" in run.stderr for run in runs] == [True, True, False]


class Scaled:
    def __init__(self, factor):
        self.factor = factor

    def value(self, z):
        from math import asinh

        return asinh(self.factor * z)


def test_methods_partials_and_local_imports():
    wide = bj.CustomActivation(Scaled(2).value, partial(lambda factor, z: factor / math.hypot(1, factor * z), 2))
    model = fit(X, X, [bj.Dense(5), bj.Activation(wide)], loss="squared", dtype="float64")
    assert_close(model.predict(X), np.arcsinh(2 * model.transform(X, 0)), 1e-12)
