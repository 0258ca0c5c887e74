"""Does a deep belief net's pre-training help on Fashion-MNIST? Print test accuracy for few labels and for all."""

import numpy as np
from fashion_data import load_from_command_line

import backjit as bj

UNITS = [400, 200]
SEEDS = range(3)
EPOCHS = {100: 300, 1000: 100, 60_000: 15}
"""By the number of labels."""

X, y, X_test, y_test = load_from_command_line(__doc__)
X, X_test = X / np.float32(255), X_test / np.float32(255)
nets = [bj.train_dbn(X, UNITS, seed=seed) for seed in SEEDS]

print("| labels | pre-trained | sigmoid, from scratch | ReLU, from scratch |\n| ---: | ---: | ---: | ---: |")
for labels, epochs in EPOCHS.items():
    scores = []
    for seed, net in zip(SEEDS, nets, strict=True):
        rows = np.random.default_rng(seed).permutation(len(X))[:labels]
        options = {"loss": "cross_entropy", "rows": rows, "classes": range(10), "epochs": epochs, "seed": seed}
        models = [net.fine_tune(X, y, **options)]
        for activation in ("sigmoid", "relu"):
            layers = [*(bj.Dense(units, activation) for units in UNITS), bj.Dense(10)]
            models.append(bj.train(layers, X, y, **options))
        scores.append([model.score(X_test, y_test) for model in models])
    cells = (f"{column.mean():.3f} ± {column.std(ddof=1):.3f}" for column in np.transpose(scores))
    print(f"| {labels:,} | {' | '.join(cells)} |")
