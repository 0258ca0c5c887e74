"""Small problems and comparisons that many tests share."""

import os
import subprocess
import sys
import textwrap
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import backjit as bj

ROOT = Path(__file__).parents[1]
LAYERS = [bj.Dense(9, "relu"), bj.Dense(3)]


def blobs(rows=90, width=5, classes=3, seed=0):
    """Classes that a network learns quickly."""
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    return (rng.standard_normal((rows, width)) + 3 * rng.standard_normal((classes, width))[y]).astype(np.float32), y


def fit(X, y, layers=LAYERS, **options):
    return bj.train(layers, X, y, **{"loss": "cross_entropy", "epochs": 3, "batch_size": 16} | options)


def random_weights(rng, inputs, layers):
    weights = []
    for layer in layers:
        if isinstance(layer, bj.Dense):
            weights.append(
                (rng.standard_normal((inputs, layer.units)) / inputs**0.5, rng.standard_normal(layer.units) / 3)
            )
            inputs = layer.units
        elif isinstance(layer, bj.BatchNorm | bj.LayerNorm):
            weights.append(tuple(rng.uniform(0.5, 1.5, (4 if isinstance(layer, bj.BatchNorm) else 2, inputs))))
    return weights


def learner_of(model):
    return model._versions.read(lambda learner: learner)


def flat(weights):
    return np.concatenate([np.ravel(array) for arrays in weights for array in arrays])


def assert_close(found, expected, tolerance):
    """Relative to the largest expected value. NaN never passes."""
    found, expected = (
        flat(x) if isinstance(x, list) and isinstance(x[0], tuple | list) else x for x in (found, expected)
    )
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max(), equal_nan=False)


def assert_same_bits(first, second):
    assert np.isfinite(flat(first.weights)).all()
    assert flat(first.weights).tobytes() == flat(second.weights).tobytes()
    assert first.history == second.history


def peak_bytes(function):
    """The most memory that a second call takes. The first compiles."""
    function()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def python(code, *arguments, **environment):
    """Run code in a new process that can import the tests, and return what it did."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(command, env=variables, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def onnx_session(path):
    return pytest.importorskip("onnxruntime").InferenceSession(path)


def table(perceptron):
    """Its weights, with the biases as a last row."""
    return np.vstack(perceptron.weights[0])


def slopes_by_differences(model, X, step=1e-6):
    """(rows, outputs, *inputs), from `decision_function` alone."""
    X = np.asarray(X, float)
    slopes = []
    for place in np.ndindex(X.shape[1:]):
        change = np.zeros(X.shape[1:])
        change[place] = step
        slopes.append((model.decision_function(X + change) - model.decision_function(X - change)) / (2 * step))
    return np.stack(slopes, axis=-1).reshape(len(X), -1, *X.shape[1:])
