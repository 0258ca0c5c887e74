"""A new layer and a new kind of model, each added from outside the package."""

from importlib.util import find_spec

import numpy as np
import pytest

import backjit as bj
from backjit.learning.assembly import Blueprint, assemble
from backjit.learning.learner import Learner
from backjit.learning.options import TrainingOptions
from backjit.learning.parallel import train_best
from backjit.learning.progress import Progress
from backjit.learning.traits import LearnerTraits
from examples import new_layer
from tests.helpers import assert_close, assert_same_bits, blobs, fit, flat, onnx_session, python

X, Y = blobs(700)
LAYERS = [bj.Dense(19, "sigmoid"), new_layer.Scale(0.5), bj.Dense(3)]


def test_the_manuals_layer_has_the_gradient_of_its_formula():
    model = fit(X, Y, LAYERS, dtype="float64")
    (W, b), (gain,), (V, c) = model.weights
    hidden = 1 / (1 + np.exp(-(X @ W + b)))
    scores = hidden * gain @ V + c
    deltas = (np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True) - np.eye(3)[Y]) / len(X)
    first = deltas @ V.T * gain * hidden * (1 - hidden)
    expected = [X.T @ first, first.sum(0), (deltas @ V.T * hidden).sum(0), (hidden * gain).T @ deltas, deltas.sum(0)]
    assert np.ptp(gain) > 0.01
    assert_close(flat(model.gradients(X, Y)[1]), flat([expected]), 1e-12)
    assert_same_bits(fit(X, Y, LAYERS, batch_size="full", threads=2), fit(X, Y, LAYERS, batch_size="full", threads=1))


def test_the_manuals_layer_is_saved_and_exported(tmp_path):
    model = fit(X, Y, LAYERS)
    model.save(tmp_path / "model")
    assert_same_bits(bj.load(tmp_path / "model").resume(X, Y, 1), fit(X, Y, LAYERS, epochs=4))
    with pytest.raises(NotImplementedError, match=r"Scale\(start=0.5\) has no lowering for ONNX"):
        model.to_onnx(tmp_path / "model.onnx")
    new_layer.add_to_onnx()
    model.to_onnx(tmp_path / "model.onnx")
    [scores] = onnx_session(tmp_path / "model.onnx").run(["scores"], {"X": X})
    assert_close(scores, model.decision_function(X), 1e-5)


@pytest.mark.skipif(find_spec("numba_cuda") is None, reason="install the extra `cuda13`")
def test_the_manuals_layer_in_the_gpus_simulator():
    code = """
        import examples.new_layer_cuda
        from examples.new_layer import LAYERS
        from tests.helpers import assert_close, blobs, fit
        X, y = blobs(9)
        gpu, cpu = (fit(X, y, LAYERS, loss="squared", batch_size=5, epochs=2, device=name) for name in ("cuda", "cpu"))
        assert_close(gpu.weights, cpu.weights, 1e-5)
    """
    python(code, NUMBA_ENABLE_CUDASIM=1)


class MeanEngine:
    """It learns the rows' mean, and predicts a row's distance from that."""

    def __init__(self, width):
        self.mean, self.steps = np.zeros(width), 0

    def learn(self, data, orders, batch_size, totals):
        for epoch, order in enumerate(orders):
            for row in data.inputs[order]:
                totals[epoch] += np.sum((row - self.mean) ** 2)
                self.steps += 1
                self.mean += (row - self.mean) / self.steps
        yield 1.0

    def predict(self, X, output, depth, rows=None):
        return X[slice(None) if rows is None else rows] - self.mean

    def copy_from(self, other, columns=None):
        self.mean, self.steps = other.mean.copy(), other.steps

    def largest(self, columns=None, whole_state=False):
        return np.abs(self.mean).max()

    def free_buffers(self):
        pass


class MeanLearner(Learner):
    def __init__(self, width, metadata, setup):
        super().__init__(LearnerTraits(shapes=((width,), (width,)), parameters=[]), metadata, setup)
        self.engine = MeanEngine(width)
        metadata.history.setdefault("loss", [])

    def initialize(self, weights):
        self.engine.mean[:] = 0

    def weights(self):
        return [(self.engine.mean.copy(),)]

    def loss(self, data, rows):
        return np.sum(self.engine.predict(data.inputs, "values", 1, rows) ** 2, axis=1).mean()

    def record_epochs(self, totals, rows):
        self.metadata.history["loss"] += (totals[:, 0] / rows).tolist()
        return False

    def export_state(self):
        return dict(vars(self.engine), mean=self.engine.mean.copy())

    def import_state(self, state):
        vars(self.engine).update(state, mean=state["mean"].copy())

    def rebuilt(self, metadata):
        return MeanLearner(self.inputs.width, metadata, self.setup)

    learn_across = settings = describe = None


class MeanBlueprint(Blueprint):
    has_targets = False

    def build(self, metadata, setup, data, epochs, comm):
        return MeanLearner(data.inputs.shape[1], metadata, setup)


def test_a_kind_of_model_with_no_targets_trains_validates_resumes_and_updates():
    def train(**options):
        trainers = assemble(MeanBlueprint(), X[:100], None, None, TrainingOptions(**options))
        return bj.Model(train_best(trainers, None, Progress(None)))

    model = train(epochs=1).resume(X[:100], None, 1).update(X[100:300], None)
    assert_close(model.weights[0][0], np.vstack([X[:100], X[:300]]).mean(axis=0, dtype=float), 1e-6)
    assert_close(model.transform(X, -1), X - model.weights[0][0], 1e-6)
    assert len(train(validation=0.2, epochs=3).history["validation_loss"]) == 3
