"""`train`'s options, its failures and its memory."""

import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_wine

import backjit as bj
from backjit.learning import learner, progress, trainer
from tests.helpers import assert_same_bits, blobs, fit, flat, peak_bytes

X, Y = blobs()


def test_it_learns_real_digits():
    X, y = load_digits(return_X_y=True)
    model = fit(X[::2] / 16, y[::2], [bj.Dense(100, "relu"), bj.Dense(10)], epochs=30)
    assert model.score(X[1::2] / 16, y[1::2]) > 0.94


def test_a_deep_stack_starts_with_a_signal():
    model = fit(X, Y, [bj.Dense(64, "relu")] * 30 + [bj.Dense(3)], epochs=0)
    assert 0.05 < model.transform(X).std() / X.std() < 20


def test_seeds():
    assert_same_bits(fit(X, Y, seed=3), fit(X, Y, seed=3))
    assert len({flat(fit(X, Y, seed=seed).weights).tobytes() for seed in (3, 4, None, None)}) == 4


def test_the_callback_sees_each_epoch_and_can_stop():
    seen = []

    def callback(model):
        seen.append(model.score(X, Y))
        return len(model.history["loss"]) == 4

    assert_same_bits(fit(X, Y, epochs=100, callback=callback), fit(X, Y, epochs=4))
    assert seen == [fit(X, Y, epochs=count).score(X, Y) for count in range(1, 5)]


def test_cutting_an_epoch_into_parts_changes_no_bit(monkeypatch):
    whole = fit(X, Y, batch_size=7)
    for module in (learner, trainer):
        monkeypatch.setattr(module, "STEPS_AT_ONCE", 3)
    assert_same_bits(fit(X, Y, batch_size=7), whole)


@pytest.mark.parametrize(
    ("setting", "terminal", "delay", "shown"),
    [
        (True, False, 99, True),
        (False, True, 0, False),
        ("auto", True, 0, True),
        ("auto", True, 99, False),
        ("auto", False, 0, False),
    ],
)
def test_the_progress_bar(setting, terminal, delay, shown, capsys, monkeypatch):
    monkeypatch.setattr(progress, "DELAY", delay)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    fit(X, Y, progress=setting)
    text = capsys.readouterr().err
    assert ("epoch 3/3" in text and "loss=" in text) if shown else "epoch" not in text


@pytest.mark.parametrize("batch_size", [1, 16, "full"])
@pytest.mark.parametrize("count", [1, 50])
@pytest.mark.parametrize("optimizer", [bj.SGD(1e6), bj.Adam(1e6)], ids=repr)
@pytest.mark.parametrize("loss", ["cross_entropy", "squared"])
def test_a_huge_rate_diverges(loss, optimizer, count, batch_size):
    y = np.random.default_rng(0).permutation(Y)
    with pytest.raises(bj.DivergenceError, match=r"in epoch \d+:.*rate below 1e\+06"):
        fit(X, y, loss=loss, classes=[0, 1, 2], optimizer=optimizer, epochs=count, batch_size=batch_size)


def test_divergence_is_not_cried_on_raw_data_or_from_a_trained_start():
    X, y = load_wine(return_X_y=True)
    for seed in range(10):
        assert np.isfinite(fit(X, y, batch_size=1, epochs=1, seed=seed).history["loss"]).all()
    perfect = [(np.ones((1, 1)), np.zeros(1))]
    model = fit(X[:, :1], X[:, 0] + 1e-4, [bj.Dense(1)], loss="squared", initial_weights=perfect, epochs=1)
    assert model.history["loss"][0] > 1e-6


def test_data_too_large_for_the_loss_is_not_blamed_on_the_rate():
    with pytest.raises(ValueError, match="overflows float32 before any training"):
        fit(X, Y * 1e30, [bj.Dense(1)], loss="squared")


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"layers": []}, ValueError, "no Dense layer"),
        ({"layers": [100, 3]}, TypeError, "layers must be a list of layers"),
        ({"layers": [bj.Dense(3, "sigmoid")]}, ValueError, r"raw scores.*end in Dense\(3\)"),
        ({"layers": [bj.Dense(10**7), bj.Dense(10**7), bj.Dense(3)]}, ValueError, r"would take [\d,]{21} bytes"),
        ({"loss": "mse"}, ValueError, "loss must be one of .*, not 'mse'"),
        ({"optimizer": "adam"}, TypeError, "optimizer must be"),
        ({"epochs": -1}, ValueError, "epochs must be at least 0, not -1"),
        ({"epochs": 2.5}, TypeError, "epochs must be a whole number"),
        ({"batch_size": 0}, ValueError, "batch_size must be at least 1"),
        ({"batch_size": "auto"}, ValueError, "batch_size must be a whole number or 'full'"),
        ({"shuffle": "no"}, TypeError, "shuffle must be True or False"),
        ({"seed": -1}, ValueError, "seed must be at least 0"),
        ({"dtype": "float16"}, ValueError, "dtype must be 'float32' or 'float64'"),
        ({"threads": 0}, ValueError, "threads must be at least 1"),
        ({"device": "tpu"}, ValueError, "device must be"),
        ({"progress": "yes"}, ValueError, "progress must be"),
        ({"callback": 3}, TypeError, "callback must be a function"),
        ({"initial_weights": [(np.ones((5, 9)), np.ones(9))]}, ValueError, "1 entries, but there are 2 layers"),
        ({"initial_weights": [(np.ones((9, 5)), np.ones(9))] * 2}, ValueError, r"\(9, 5\).*needs.*\(5, 9\)"),
        (
            {"initial_weights": [(np.full((5, 9), np.nan), np.ones(9))] * 2},
            ValueError,
            r"initial_weights\[0\]\[0\] at row 0",
        ),
    ],
)
def test_bad_options(options, error, words):
    with pytest.raises(error, match=words):
        fit(X, Y, **options)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: bj.Dense(0), "units must be at least 1"),
        (lambda: bj.Dense(3, "rellu"), "activation must be one of"),
        (lambda: bj.SGD(-1), "rate must be at least 0"),
        (lambda: bj.SGD(float("nan")), "rate must be"),
        (lambda: bj.SGD(0.1, momentum=1), "momentum must be at least 0 and below 1"),
        (lambda: bj.SGD(0.1, nesterov=True), "needs a momentum"),
        (lambda: bj.Adam(betas=(0.9, 1)), "betas must be"),
        (lambda: bj.Adam(eps=0), "eps must be above 0"),
    ],
)
def test_bad_descriptions(make, words):
    with pytest.raises(ValueError, match=words):
        make()


@pytest.mark.unguarded
@pytest.mark.parametrize("batch_size", [1, 128, "full"])
def test_memory_grows_by_an_index_a_row(batch_size):
    def peaks(rows):
        X, y = blobs(rows, 32)
        model = fit(X, y, epochs=0)
        training = peak_bytes(lambda: fit(X, y, epochs=1, batch_size=batch_size))
        return np.array([training, peak_bytes(lambda: model.predict(X))])

    assert ((peaks(400_000) - peaks(200_000)) / 200_000 <= 21).all()
