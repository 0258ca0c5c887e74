"""A plain RNN forgets over a long gap, and an LSTM does not. This writes long_gap.png."""

import matplotlib.pyplot as plt
import numpy as np

import backjit as bj

LENGTHS = [6, 12, 25, 50, 100]
SEEDS = range(3)


def adding_problem(rows: int, length: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A channel marks one number in each half, and the target is their sum (Hochreiter and Schmidhuber, 1997)."""
    rng = np.random.default_rng(seed)
    numbers = rng.random((rows, length))
    marks = np.zeros((rows, length))
    marks[np.arange(rows), rng.integers(0, length // 2, rows)] = 1
    marks[np.arange(rows), rng.integers(length // 2, length, rows)] = 1
    return np.stack([numbers, marks], axis=-1), (numbers * marks).sum(axis=1)


def score(layer: bj.RNN | bj.LSTM, length: int) -> float:
    """On new rows, as the median over the seeds."""
    options = {"loss": "squared", "optimizer": bj.Adam(0.01), "clip_norm": 1, "batch_size": 50, "epochs": 20}
    runs = [{"seed": seed} for seed in SEEDS]
    models = bj.train_many([layer, bj.Dense(1)], *adding_problem(5000, length, 0), runs, **options)
    return float(np.median([model.score(*adding_problem(1000, length, 1)) for model in models]))


if __name__ == "__main__":
    figure, ax = plt.subplots(figsize=(6, 3.4), layout="constrained")
    for layer in (bj.RNN(16), bj.LSTM(16)):
        found = [score(layer, length) for length in LENGTHS]
        print(f"{layer}: {' '.join(f'{value:.2f}' for value in found)}")
        ax.plot(LENGTHS, found, marker="o", label=repr(layer))
    ax.axhline(0, color="grey", linestyle=":", label="guessing the mean")
    ax.set(xscale="log", xlabel="steps in a sequence", ylabel="R² on new sequences")
    ax.set_xticks(LENGTHS, map(str, LENGTHS))
    ax.minorticks_off()
    ax.legend()
    figure.savefig("long_gap.png", dpi=110)
