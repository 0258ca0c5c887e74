"""Gorman and Sejnowski's table of sonar accuracy by hidden units (Neural Networks 1, 1988), beside our own.

The data is theirs, from the UCI repository's "Connectionist Bench (Sonar, Mines vs. Rocks)", under CC BY 4.0. Pass the
folder that has sonar.mines and sonar.rocks, where stars mark the training half of the aspect-angle-dependent split; or
a CSV of the 60 inputs with a `target` column and a `split` column of "train" and "test".
"""

import argparse
import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

import backjit as bj

PUBLISHED = {0: 0.731, 2: 0.857, 3: 0.876, 6: 0.893, 12: 0.904, 24: 0.892}


def load(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inputs, the labels, and which rows are for training."""
    if not path.is_dir():
        table = pd.read_csv(path)
        training = table.pop("split") == "train"
        labels = table.pop("target")
        return table.to_numpy(), labels.to_numpy(), training.to_numpy()
    rows = [
        (np.array(re.findall(r"\d\.\d+", numbers), float), kind, bool(star))
        for kind in ("mines", "rocks")
        for star, numbers in re.findall(r"(\*?)C[MR]\d+([^*C]*)", (path / f"sonar.{kind}").read_text())
    ]
    return tuple(map(np.array, zip(*rows, strict=True)))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", type=Path)
X, y, training = load(parser.parse_args().path)

# Their setting: an output for each class, sigmoids throughout, and no learning from an error under 0.2.
tolerant = bj.CustomLoss(
    lambda z, t: max((z - t) ** 2, 0.2**2) / 2,
    lambda z, t: z - t if abs(z - t) > 0.2 else 0,
)
print("hidden units  published  squared  ignoring errors under 0.2   (test accuracy, mean and deviation of 10 starts)")
for hidden, published in PUBLISHED.items():
    widths = [60, *([hidden] if hidden else []), 2]
    rng = np.random.default_rng(hidden)
    cells = []
    starts = [
        [(rng.uniform(-0.3, 0.3, shape), rng.uniform(-0.3, 0.3, shape[1])) for shape in pairwise(widths)]
        for _ in range(10)
    ]
    for loss in ("squared", tolerant):
        models = bj.train_many(
            [bj.Dense(units, "sigmoid") for units in widths[1:]],
            X,
            y,
            [{"seed": seed, "initial_weights": start} for seed, start in enumerate(starts)],
            rows=training,
            classes=np.unique(y),
            loss=loss,
            optimizer=bj.SGD(2.0),
            batch_size=1,
            epochs=300,
        )
        scores = [model.score(X[~training], y[~training]) for model in models]
        cells.append(f"{np.mean(scores):.3f} ± {np.std(scores):.3f}")
    print(f"{hidden:12}  {published:9}  {'  '.join(cells)}")
