"""An estimator of each kind, and checkpoints of runs that were cut short.

`python -m tests.storage.estimators FOLDER` writes the files that every later version must open and go on from.
"""

import pickle
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

import backjit as bj
from backjit.sklearn import MLPClassifier, MLPRegressor, NetClassifier, NetRegressor, Perceptron
from tests.storage.models import FRAME, X, Y, trained

AMOUNTS = X[:, 3] * 100
SMALL = {"hidden_layer_sizes": (4,), "max_iter": 5, "random_state": 0}
ESTIMATORS = {
    "adam": (MLPClassifier(**SMALL), X, Y),
    "adaptive": (MLPRegressor(**SMALL, solver="sgd", learning_rate="adaptive"), X, AMOUNTS),
    "slowing": (MLPRegressor(**SMALL, solver="sgd", learning_rate="invscaling"), X, AMOUNTS),
    "lbfgs": (MLPClassifier(**SMALL, solver="lbfgs", warm_start=True), X, Y),
    "perceptron": (Perceptron(), X, Y),
    "table": (NetClassifier(hidden=3, ensemble=2, bins=3, epochs=3), FRAME, Y),
    "layers": (NetRegressor([bj.Dense(3, "tanh"), bj.Dense(1)], epochs=3), X, AMOUNTS),
}
CHECKPOINTS = ["validated", "images", "pocket"]


def answers_before_and_after_learning(estimator, rows, y):
    def answers():
        return estimator.predict_proba(rows) if hasattr(estimator, "predict_proba") else estimator.predict(rows)

    before = answers()
    with warnings.catch_warnings(action="ignore"):  # five iterations do not converge
        if hasattr(estimator, "model_"):
            estimator.model_.update(rows, y)
        elif hasattr(estimator, "partial_fit"):
            estimator.partial_fit(rows, y)
        else:
            estimator.fit(rows, y)
    return before, answers()


def stop_after_two_epochs(model):
    if len(next(iter(model.history.values()))) == 2:
        raise KeyboardInterrupt


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    answers = {}
    for name, (estimator, rows, y) in ESTIMATORS.items():
        with warnings.catch_warnings(action="ignore"):
            estimator.fit(rows, y)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        answers[name] = answers_before_and_after_learning(estimator, rows, y)
    for name in CHECKPOINTS:
        with suppress(KeyboardInterrupt):
            trained(name, 4, checkpoint=folder / f"{name}.checkpoint", callback=stop_after_two_epochs)
        model, rows, _ = trained(name, 4)
        answers[f"{name}.checkpoint"] = model.decision_function(rows)
    np.savez_compressed(folder / "answers.npz", **answers)
