"""A model of each kind. `python -m tests.storage.models` writes the files that every later version must open.

Run that once, when the format's number changes, and keep the earlier folders.
"""

import math
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import backjit as bj
from backjit.storage.kinds import FORMAT
from tests.helpers import fit
from tests.images import EVERY_KIND

FOLDER = Path(__file__).parent
# RandomState's stream is frozen, so these rows are the same under every NumPy.
RANDOM = np.random.RandomState(0)
Y = np.arange(60) % 3
X = RANDOM.standard_normal((60, 4)) + np.eye(4)[Y] * 2
IMAGES = RANDOM.randint(0, 256, (60, 7, 7, 2)).astype(np.uint8)
NAMES = np.array(["ant", "bee", 'c"w'])[Y]
FRAME = pd.DataFrame(
    {
        "size": np.where(X[:, 1] > 2, np.nan, X[:, 0]),
        "scores": np.where(X[:, 2] > 2, None, NAMES),
        "day": pd.Timestamp("1969-12-01") + pd.to_timedelta(np.arange(60) * 31, "h"),
        "id": [f"row {row}" for row in range(60)],
    }
)
NOTES = FRAME.assign(
    shop=[f"shop {row % 20}" for row in range(60)],
    note=[f"A {name}, seen on day {row}" for row, name in enumerate(NAMES)],
)
WAVE = bj.CustomActivation(math.tanh, lambda z: 1 - math.tanh(z) ** 2)
NORMS = [bj.Dense(4, WAVE), bj.BatchNorm(), bj.Activation("relu"), bj.Dropout(0.1), bj.LayerNorm(), bj.Dense(3)]
SLOW = bj.schedules.cosine(0.05, final=0.001, steps=30)


def table(X, y, **options):
    return bj.train_mlp(X, y, hidden=3, ensemble=2, bins=3, optimizer=bj.Adam(SLOW), **options)


CASES = {  # a function that trains, its rows, its targets and its own keywords
    "norms": (fit, X, NAMES, {"layers": NORMS, "optimizer": bj.AdamW(SLOW), "scaling": "robust", "l2": 0.01}),
    "validated": (
        fit,
        X,
        Y > 0,
        {
            "layers": [bj.Dense(1)],
            "loss": "binary_cross_entropy",
            "validation": 0.3,
            "optimizer": bj.Adam(bj.schedules.on_plateau(3.0, 0.5, 1)),
        },
    ),
    "quantile": (fit, X, X[:, :2], {"layers": [bj.Dense(2)], "loss": bj.Quantile(0.3), "optimizer": bj.SGD(0.01, 0.9)}),
    "images": (fit, IMAGES, Y, {"layers": EVERY_KIND, "scaling": "standard", "dtype": "float64"}),
    "sparse": (bj.train_perceptron, sparse.csr_array(X * (X > 0)), Y, {"l1": 0.01, "class_weight": "balanced"}),
    "pocket": (bj.train_perceptron, X, Y.astype(np.uint8), {"rule": "pocket", "multiclass": "joint"}),
    "table": (table, FRAME, NAMES.astype(object), {}),
    "notes": (table, NOTES, Y, {}),
    "trend": (table, FRAME, X[:, 3] * 100, {}),
}


def trained(name, epochs=3, **more):
    train, rows, y, options = CASES[name]
    return train(rows, y, epochs=epochs, **options | more), rows, y


if __name__ == "__main__":
    (folder := FOLDER / f"format{FORMAT}").mkdir()
    answers = {}
    for name in CASES:
        model, rows, y = trained(name)
        model.save(folder / f"{name}.safetensors")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        answers[name] = [model.decision_function(rows), model.resume(rows, y, 1).decision_function(rows)]
    np.savez_compressed(folder / "answers.npz", **answers)
