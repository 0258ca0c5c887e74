"""Compare the optimisers, the three batch modes and a decaying rate on scikit-learn's digits, in one figure.

It is written to the folder given, or to the current one. Each curve has the best of a few rates.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

import backjit as bj

X, y = load_digits(return_X_y=True)
RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1)
NOISY = {"batch_size": 8, "l2": 1e-3}
PANELS = {
    "Optimisers, at batch 32": {
        "SGD": lambda rate: {"optimizer": bj.SGD(rate)},
        "Nesterov": lambda rate: {"optimizer": bj.SGD(rate, 0.9, nesterov=True)},
        "AMSGrad": lambda rate: {"optimizer": bj.Adam(rate, amsgrad=True)},
        **{
            kind.__name__: lambda rate, kind=kind: {"optimizer": kind(rate)}
            for kind in (bj.Adagrad, bj.Adadelta, bj.RMSprop, bj.Adam, bj.AdaMax, bj.Nadam)
        },
    },
    "Batch modes": {
        "one row": lambda rate: {"optimizer": bj.SGD(rate), "batch_size": 1},
        "32 rows": lambda rate: {"optimizer": bj.SGD(rate)},
        "full batch": lambda rate: {"optimizer": bj.SGD(rate), "batch_size": "full"},
        "full batch, L-BFGS": lambda _: {"optimizer": bj.LBFGS()},
    },
    "A decaying rate, at batch 8 with L2": {
        "constant 0.3": lambda _: {"optimizer": bj.SGD(0.3), **NOISY},
        "constant 0.01": lambda _: {"optimizer": bj.SGD(0.01), **NOISY},
        "cosine from 0.3": lambda _: {"optimizer": bj.SGD(bj.schedules.cosine(0.3)), **NOISY},
    },
}

figure, axes = plt.subplots(1, 3, figsize=(12, 5.8), layout="constrained")
for ax, (title, curves) in zip(axes, PANELS.items(), strict=True):
    best = {}
    for name, run in curves.items():
        layers = [bj.Dense(32, "relu"), bj.Dense(10)]
        runs = [run(rate) for rate in RATES]
        outcomes = bj.train_many(layers, X / 16, y, runs, loss="cross_entropy", batch_size=32, epochs=40)
        loss, rate, model = min(
            (model.history["loss"][-1], rate, model)
            for rate, model in zip(RATES, outcomes, strict=True)
            if isinstance(model, bj.Model)
        )
        best[name if runs[0] == runs[1] else f"{name}, rate {rate}"] = model
        print(f"{name}: loss {loss:.2g}")
    bj.plot.history(best, ax=ax).set(title=title, yscale="log", ylabel="training loss")
    ax.get_legend().set_loc("upper center")
    ax.get_legend().set_bbox_to_anchor((0.5, -0.15))
figure.savefig(Path(sys.argv[1] if len(sys.argv) > 1 else ".") / "optimizers.png", dpi=90)
