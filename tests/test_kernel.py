"""`Model.kernel`, inside the user's own compiled code."""

import gc
import pickle
import weakref

import numba
import numpy as np
import pandas as pd
import pytest
from numba.core.errors import TypingError
from scipy import sparse

import backjit as bj
from backjit.compiled import networks
from tests import sequences
from tests.helpers import assert_close, blobs, fit, flat, learner_of, python

X, Y = blobs(90, 19)
RAW = X.astype(float) * 30 + 1.7e9
TARGETS = np.abs(X[:, :2]).astype(float)
DEEP = [
    bj.Dense(33, "gelu"),
    bj.BatchNorm(),
    bj.Residual([bj.Dense(7, "sigmoid"), bj.Dropout(0.2), bj.Dense(33)]),
    bj.LayerNorm(),
    bj.Activation("tanh"),
    bj.Dense(3),
]
STANDARD = {"scaling": "standard"}
MODELS = {
    "plain": lambda: (fit(X, Y), X, Y),
    "deep": lambda: (fit(RAW, Y, DEEP, l2=0.01, class_weight={1: 3, 2: 0}, **STANDARD), RAW, Y),
    "frozen": lambda: (fit(X, Y).fine_tune(X, Y, frozen=1, epochs=1), X, Y),
    "stream": lambda: (fit(RAW[:2], Y[:2], classes=[0, 1, 2], epochs=0, dtype="float64", **STANDARD), RAW, Y),
    "one output": lambda: (fit(X, TARGETS[:, 0], [bj.Dense(9, "relu"), bj.Dense(1)], loss="poisson"), X, TARGETS[:, 0]),
    "multilabel": lambda: (fit(X, X[:, :3] > 0, loss="binary_cross_entropy"), X, 1.0 * (X[:, :3] > 0)),
    "two classes": lambda: (
        bj.train_perceptron(X, 2 * (Y == 1) - 1, rule="classic", scaling=None),
        X,
        2 * (Y == 0) - 1,
    ),
    "averaged": lambda: (bj.train_perceptron(RAW, np.arange(90) % 13, rule="averaged", epochs=2, l2=0.01), RAW, Y),
    "joint": lambda: (bj.train_perceptron(X, np.arange(90) % 13, multiclass="joint", epochs=2), X, Y),
    "sparse": lambda: (bj.train_perceptron(sparse.csr_array(X), Y[::-1], epochs=2, l1=0.01), X, Y),
    "table": lambda: (bj.train_mlp(RAW, Y, epochs=3, ensemble=2), RAW, Y),
    "trend": lambda: (bj.train_mlp(RAW, TARGETS, epochs=3, ensemble=2), RAW, 3 * TARGETS - 1),
}


@numba.njit(parallel=True)
def scores_and_slopes(net, X):
    scores = np.empty((len(X), net.outputs))
    slopes = np.empty((len(X), net.outputs, net.inputs))
    for row in numba.prange(len(X)):
        net.forward(X[row], scores[row])
        net.jacobian(X[row], slopes[row])
    return scores, slopes


@numba.njit(nogil=True)
def learn(net, X, y):
    for row in range(len(X)):
        net.update(X[row], y[row])


@pytest.mark.parametrize("name", MODELS)
def test_a_kernel_answers_and_learns_as_its_model_does(name):
    model, rows, y = MODELS[name]()
    net, before = model.kernel(), model.decision_function(rows)

    def check(model):
        scores, slopes = scores_and_slopes(net, rows.astype(float))
        assert_close(scores, model.decision_function(rows).reshape(90, -1), 3e-5)
        assert_close(slopes, model.jacobian(rows), 3e-5)

    check(model)
    learn(net, rows[:40], y[:40])
    np.testing.assert_array_equal(model.decision_function(rows), before)
    for row in range(40):
        model.update(rows[row : row + 1], y[row : row + 1])
    assert np.abs(model.decision_function(rows) - before).max() > 1e-3
    check(model)
    check(learned := net.model())
    assert type(learned) is type(model)
    assert_close(learned.update(rows, y).weights, model.update(rows, y).weights, 1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [1, 2, 3, 7, 8, 9, 17, 53])
def test_awkward_sizes_types_and_strides(width, dtype):
    rows, y = blobs(9, width)
    model = fit(
        rows, y, [bj.Dense(width + 1, "sigmoid"), bj.Dense(2 * width, "sigmoid"), bj.Dense(3)], dtype=dtype, **STANDARD
    )
    net = model.kernel()
    for x in (rows[0], np.repeat(rows[0], 2)[::2], rows[0].astype(float)):
        guarded = np.zeros(7, np.float32)
        net.forward(x, guarded[5:0:-2])
        assert_close(guarded[5:0:-2], model.decision_function(rows[:1])[0], 1e-6)
        assert not guarded[::2].any()


def test_a_label_may_come_as_a_number_or_in_an_array():
    for model in (fit(X, Y), bj.train_perceptron(X, Y[::-1], rule="delta", epochs=1)):
        nets = [model.kernel() for _ in range(3)]
        for net, target in zip(nets, (1, True, np.ones(1)), strict=True):
            net.update(X[0], target)
            assert_close(net.model().weights, pickle.loads(pickle.dumps(model)).update(X[:1], [1]).weights, 1e-6)


def test_many_threads_get_the_bits_of_one():
    net, rows = MODELS["deep"]()[0].kernel(), np.tile(RAW, (300, 1))
    for found in scores_and_slopes(net, rows):
        assert (found.reshape(300, -1) == found[:90].ravel()).all()


@pytest.mark.parametrize("name", ["lstm", "relu", "truncated steps"])
def test_a_recurrent_net_steps(name):
    layers, rows, options = sequences.NETS[name]
    model = sequences.untrained(layers, rows, scaling=None if name == "truncated steps" else "standard", **options)[0]
    net, stream, out = model.kernel(), model.stream(), np.empty(3)
    for steps in (rows[0], rows[3]):
        for step in steps:
            net.forward(np.atleast_1d(step).astype(float), out)
            assert_close(out, stream.decision_function(np.array([[step]])).ravel(), 1e-12)
            with pytest.raises(ValueError, match=r"NaN|must be a token"):
                net.forward(np.full(net.inputs, np.nan), out)
        net.reset()
        stream.reset()


def test_rates_are_right_far_ahead_and_end_with_an_error(monkeypatch):
    model = fit(X, Y, optimizer=bj.Adam(bj.schedules.cosine(0.01, steps=50_000, final=1e-4)), dtype="float64")
    for learner_steps in (0, 49_990, 10**7):
        learner_of(model).engine.steps = learner_steps
        learn(net := model.kernel(), X, Y)
        twin = pickle.loads(pickle.dumps(model))
        for row in range(90):
            twin.update(X[[row]], Y[[row]])
        assert_close(net.model().weights, twin.weights, 1e-10)
    with pytest.raises(ValueError, match="brought the rate to 0"):
        learn(fit(X, Y, optimizer=bj.SGD(bj.schedules.cosine(0.1))).kernel(), X, Y)
    monkeypatch.setattr(networks, "MOST_RATES", 50)
    with pytest.raises(ValueError, match=r"net.model\(\).kernel\(\)"):
        learn(fit(X, Y).kernel(), X, Y)


def test_bad_input_is_named_and_changes_nothing():
    model = fit(X, np.array(["a", "b", "c"])[Y], epochs=0, **STANDARD)
    net, out = model.kernel(), np.zeros(3)
    for call, error, words in [
        (lambda: net.forward(X[0, :5], out), ValueError, r"\(5, 3\), but this kernel needs \(19, 3\)"),
        (
            lambda: net.jacobian(X[0], np.empty((19, 3))),
            ValueError,
            r"\(19, 3\)\), but this kernel needs \(19, \(3, 19",
        ),
        (lambda: numba.njit(lambda net, x: net.predict(x))(net, X[0]), TypingError, r"call net.forward\(x, out\)"),
        (lambda: net.update(X[0] * np.inf, 1), ValueError, "NaN or infinity"),
        (lambda: net.update(X[0], 3), ValueError, "not among the classes"),
        (lambda: net.update(X[0], out), ValueError, r"needs \(19, 1\)"),
        (lambda: net.forward(Y, out), TypingError, "x must be a 1-dimensional array of float32 or float64"),
        (lambda: net.reset(), TypeError, "only a recurrent net"),
        (lambda: learn(model, X, Y), TypeError, r"pass model.kernel\(\)"),
        (lambda: numba.njit(lambda: net.inputs)(), TypingError, "pass it as an argument"),
        (lambda: learn(fit(X, Y, optimizer=bj.LBFGS()).kernel(), X, Y), TypingError, "LBFGS needs all the rows"),
        (lambda: learn(fit(X, Y, epochs=0, optimizer=bj.Adam(1e6)).kernel(), X, Y), bj.DivergenceError, "lower rate"),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert np.isnan(out).all()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(net)).model().predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("train", [fit, bj.train_perceptron])
@pytest.mark.parametrize("bad", [np.nan, np.inf, 3e38])
def test_a_row_that_is_not_finite_gives_nan_and_spares_the_others_in_prange(train, bad):
    model = train(X, Y, scaling=None)
    rows = X.copy()
    rows[10] = bad * np.sign(model.weights[0][0][:, 0])
    scores, slopes = scores_and_slopes(model.kernel(), rows)
    assert np.isnan(scores[10]).all()
    others = np.arange(len(X)) != 10
    assert_close(scores[others], model.decision_function(X[others]), 1e-5)
    assert_close(slopes[others], model.jacobian(X[others]), 1e-5)


def test_a_recurrent_kernel_works_again_after_an_overflow_and_a_reset():
    steps = X[:, :18].reshape(-1, 2, 9)
    model = fit(steps, Y, [bj.RNN(8, "relu"), bj.Dense(3)])
    net, out = model.kernel(), np.zeros(3)
    with pytest.raises(ValueError, match="overflow"):
        net.forward(3e38 * np.sign(model.weights[0][0][:, 0]), out)
    net.reset()
    for step in steps[0]:
        net.forward(step, out)
    assert_close(out, model.decision_function(steps[:1])[0], 1e-5)


def test_other_models_are_refused_by_name():
    frame = pd.DataFrame({"size": X[:, 0], "colour": np.array(["red", "green", "blue"])[Y]})
    for model, words in [
        (fit(X[:, :16].reshape(-1, 4, 4), Y, [bj.Conv2D(2, 2), bj.Flatten(), bj.Dense(3)]), r"not Conv2D\(2, 2\)"),
        (fit(X[..., None], Y, [bj.GRU(2, bidirectional=True), bj.Dense(3)]), "GRU.* needs whole sequences"),
        (bj.train_mlp(frame, Y, epochs=1), "colour"),
        (bj.train_rbm(X > 0, 2, epochs=1), "has no targets"),
    ]:
        with pytest.raises(TypeError, match=words):
            model.kernel()


@pytest.mark.unguarded
def test_compiled_code_keeps_a_kernel_alive_and_then_lets_it_go():
    net = fit(X, Y).kernel()
    alive, nets, weights = weakref.ref(net), numba.typed.List([net]), flat(net.model().weights)
    del net
    gc.collect()
    np.testing.assert_array_equal(flat(nets[0].model().weights), weights)
    del nets
    gc.collect()
    assert alive() is None


def test_a_cached_function_serves_other_nets_and_allocates_nothing(tmp_path):
    (tmp_path / "users.py").write_text(
        "import numba\n"
        "@numba.njit(cache=True)\n"
        "def use(net, x, out, slopes, times):\n"
        "    for _ in range(times):\n"
        "        net.update(x, 1)\n"
        "        net.jacobian(x, slopes)\n"
        "        net.forward(x, out)\n"
    )
    code = """
        import sys
        sys.path.insert(0, sys.argv[1])
        from numba.core.runtime import rtsys
        from tests.helpers import *
        from users import use
        X, y = blobs()
        out, counts = np.empty(3), []
        for seed, times in enumerate([1, 1, 100]):
            net = fit(X, y, seed=seed).kernel()
            before = rtsys.get_allocation_stats().alloc if seed else 0
            use(net, X[0], out, np.empty((3, 5)), times)
            counts.append(rtsys.get_allocation_stats().alloc - before)
            assert_close(out, net.model().decision_function(X[:1])[0], 1e-5)
        assert counts[1] == counts[2]
        print(len(use.signatures), sum(use.stats.cache_hits.values()))
    """
    assert [python(code, tmp_path, NUMBA_NRT_STATS=1).stdout.split() for _ in range(2)] == [["1", "0"], ["1", "1"]]
