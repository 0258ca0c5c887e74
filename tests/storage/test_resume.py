"""`resume`, and `checkpoint=`."""

import copy
import pickle
import sys

import cloudpickle
import numpy as np
import pytest

import backjit as bj
from backjit import schedules
from tests.helpers import ROOT, assert_same_bits, fit, python
from tests.storage.models import CASES, X, Y, trained


def test_three_epochs_and_two_in_a_new_process_are_five(tmp_path):
    for name in CASES:
        trained(name, 3)[0].save(tmp_path / name)
    code = """
        import sys
        from tests.storage.models import *
        for name, (_, rows, y, _) in CASES.items():
            bj.load(path := Path(sys.argv[1], name)).resume(rows, y, 2).save(path)
    """
    python(code, tmp_path)
    for name in CASES:
        assert_same_bits(bj.load(tmp_path / name), trained(name, 5)[0])


@pytest.mark.parametrize("first", range(8))
def test_it_goes_on_from_the_last_weights_and_keeps_the_best(first):
    model, rows, y = trained("validated", first)
    assert_same_bits(model.resume(rows, y, 8 - first), whole := trained("validated", 8)[0])
    assert np.argmin(whole.history["validation_loss"]) < 7


def test_what_the_model_cannot_remember_is_passed_again():
    options = {
        "validation": (X[:9], Y[:9]),
        "metric": lambda model, X, y: model.score(X, y),
        "sample_weight": 1 + Y,
        "rows": range(50),
    }
    model = fit(X, Y, **options)
    for name in ("validation", "metric"):
        with pytest.raises(ValueError, match=f"resume takes {name} if"):
            model.resume(X, Y, 2, **options | {name: None})
    assert_same_bits(model.resume(X, Y, 2, **options), fit(X, Y, epochs=5, **options))


def test_a_schedule_keeps_its_length():
    model = fit(X, Y, optimizer=bj.Adam(bj.schedules.one_cycle(0.1)), epochs=3).resume(X, Y, 2)
    assert_same_bits(model, fit(X, Y, optimizer=bj.Adam(bj.schedules.one_cycle(0.1, steps=12)), epochs=5))


def test_patience_starts_again_and_lbfgs_goes_on():
    model = fit(X, Y, validation=0.3, patience=3, epochs=99, optimizer=bj.SGD(0))
    assert (len(model.history["loss"]), len(model.resume(X, Y, 99).history["loss"])) == (4, 7)
    losses = fit(X, Y, optimizer=bj.LBFGS()).resume(X, Y, 4).history["loss"]
    assert losses == sorted(losses, reverse=True)
    assert len(losses) == 7


def test_after_an_update_it_goes_on_from_there():
    model, rows, y = trained("validated", 8)
    model.update(rows, ~y)
    np.testing.assert_array_equal(copy.copy(model).resume(rows, y, 0).weights[0][0], before := model.weights[0][0])
    assert not np.array_equal(model.resume(rows, y, 1).weights[0][0], before)


def interrupt(model):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("rows", "y", "options", "error"),
    [
        (X, Y + 1, {}, ValueError),
        (X * np.nan, Y, {}, ValueError),
        (X, Y, {"callback": interrupt}, KeyboardInterrupt),
        (X, Y, {"epoch": 1}, TypeError),
    ],
)
def test_a_resume_that_raises_leaves_the_model_as_it_was(rows, y, options, error):
    model = fit(X, Y)
    with pytest.raises(error):
        model.resume(rows, y, 2, **options)
    assert_same_bits(model.resume(X, Y, 2), fit(X, Y, epochs=5))


@pytest.mark.parametrize("name", CASES)
def test_the_same_call_goes_on_from_its_checkpoint(name, tmp_path):
    def die_at_three(model):
        if len(next(iter(model.history.values()))) == 3:
            raise SystemExit

    with pytest.raises(SystemExit):
        trained(name, 7, checkpoint=tmp_path / "run", callback=die_at_three, threads=1)
    assert len(next(iter(bj.load(tmp_path / "run").history.values()))) == 3
    seen, whole = [], trained(name, 7)[0]
    assert_same_bits(trained(name, 7, checkpoint=tmp_path / "run", callback=seen.append)[0], whole)
    assert len(seen) <= 7 * len(getattr(whole, "members", [0])) - 3
    assert_same_bits(trained(name, 7, checkpoint=tmp_path / "run", callback=interrupt)[0], whole)
    assert_same_bits(bj.load(tmp_path / "run"), whole)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": 1}, "other settings"),
        ({"l2": 0.1}, "other settings"),
        ({"y": np.roll(Y, 1)}, "other data"),
        ({"X": X + 1e-9}, "other data"),
        ({"class_weight": {0: 2}}, "other data"),
        ({"sample_weight": 1 + Y[::-1]}, "other data"),
        ({"validation": (X[:8], Y[:8])}, "other data"),
        ({"epochs": 2}, "3 epochs already"),
        ({"optimizer": bj.SGD(lambda step: 0.2)}, "other settings"),
        ({"initial_weights": [(np.ones((4, 9)), np.ones(9)), (np.ones((9, 3)), np.ones(3))]}, "other settings"),
    ],
)
def test_another_trainings_checkpoint_is_neither_used_nor_lost(change, words, tmp_path):
    options = {"X": X, "y": Y, "checkpoint": tmp_path / "run", "sample_weight": 1 + Y, "validation": (X[:9], Y[:9])}
    options["optimizer"] = bj.SGD(lambda step: 0.1)
    model = fit(**options)
    with pytest.raises(ValueError, match=words):
        fit(**options | change)
    assert_same_bits(bj.load(tmp_path / "run"), model)


def test_a_checkpoint_is_refused_after_an_update_or_for_a_longer_schedule(tmp_path):
    options = {"checkpoint": tmp_path / "run", "optimizer": bj.Adam(bj.schedules.cosine(0.1, final=0.01))}
    model = fit(X, Y, **options)
    with pytest.raises(ValueError, match="other settings"):
        fit(X, Y, epochs=9, **options)
    model.update(X, Y).save(tmp_path / "run")
    with pytest.raises(ValueError, match="other steps"):
        fit(X, Y, **options)


def test_a_model_that_a_callback_saved_keeps_its_best_epoch():
    copies = []
    whole, rows, y = trained("validated", 8, callback=lambda model: copies.append(copy.copy(model)))
    for done, model in enumerate(copies[:-1], start=1):
        assert_same_bits(model.resume(rows, y, 8 - done), whole)


def test_a_perceptron_that_has_converged_stays_and_one_out_of_patience_goes_on():
    clear = {"X": X + 9 * (Y == 0)[:, None], "y": Y == 0}
    model = bj.train_perceptron(**clear, rule="averaged", epochs=12).resume(**clear, epochs=8)
    assert_same_bits(model, bj.train_perceptron(**clear, rule="averaged", epochs=20))
    model = bj.train_perceptron(X[:, 3:], Y, validation=0.3, patience=5)
    assert len(model.history["mistakes"]) + 5 <= len(model.resume(X[:, 3:], Y, 50).history["mistakes"])


def test_a_checkpoint_that_cannot_work_is_refused_before_training(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match="not a backjit model"):
        fit(X, Y, checkpoint=tmp_path / "notes", callback=interrupt)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        fit(X, Y, checkpoint=tmp_path / "no" / "run", callback=interrupt)
    with pytest.raises(ValueError, match="a checkpoint of its own"):
        bj.train_many([bj.Dense(3)], X, Y, [{}, {"seed": 1}], loss="cross_entropy", checkpoint=tmp_path / "run")


def test_a_rate_that_another_python_pickled_is_never_run(tmp_path, monkeypatch):
    def slowing(step):
        return 0.1 / (1 + step)

    model = fit(X, Y, optimizer=bj.SGD(slowing))
    own = cloudpickle.dumps(slowing)
    foreign = (ROOT / "tests/storage/lambda_of_python_311.pickle").read_bytes()

    def opened(*pickled):
        monkeypatch.setattr(schedules.FromFunction, "__reduce__", lambda _: (schedules._from_pickle, pickled))
        return pickle.loads(pickle.dumps(model))

    for pickled in [(foreign,), (own, "cpython-399")]:
        twin = opened(*pickled)
        np.testing.assert_array_equal(twin.predict_proba(X), model.predict_proba(X))
        with pytest.raises(ValueError, match=r"load\(path, schedule="):
            twin.resume(X, Y, 1)
    twin.save(tmp_path / "model")
    expected = bj.load(tmp_path / "model", schedule=slowing).resume(X, Y, 1)
    if sys.version_info[:2] == (3, 14):  # the last that wrote format 1, which names no Python
        assert_same_bits(opened(own).resume(X, Y, 1), expected)
    assert_same_bits(model.resume(X, Y, 1), expected)
