"""Train a Boltzmann machine on Fashion-MNIST, and draw its filters, its samples and the images that it mends."""

import matplotlib.pyplot as plt
import numpy as np
from fashion_data import load_from_command_line

import backjit as bj

SHOWN = 14


def mend(machine: bj.BoltzmannMachine, images: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
    """Fill in the missing pixels with their reconstruction, again and again."""
    for _ in range(50):
        images = np.where(is_missing, machine.reconstruct(images), images)
    return images


if __name__ == "__main__":
    X, _, X_test, _ = load_from_command_line(__doc__)
    X, X_test = X > 127, X_test > 127
    machine = bj.train_rbm(X, 400, epochs=30)
    print(f"log-likelihood of a test image: {machine.log_likelihood(X_test).mean():.1f} nats")

    [(W, _, _)] = machine.weights
    filters = W.T[:SHOWN] / (2 * np.abs(W.T[:SHOWN]).max(axis=1, keepdims=True)) + 0.5
    whole = X_test[:SHOWN]
    is_missing = np.arange(784) // 28 >= 17
    rows = {
        "filters": filters,
        "samples": machine.sample(SHOWN, steps=5000),
        "test images": whole,
        "cut": np.where(is_missing, 0.5, whole),
        "mended": mend(machine, np.where(is_missing, X.mean(axis=0), whole), is_missing),
    }
    figure, axes = plt.subplots(len(rows), figsize=(9, 3.6), layout="constrained")
    for ax, (name, images) in zip(axes, rows.items(), strict=True):
        ax.imshow(np.hstack(images.reshape(-1, 28, 28)), cmap="gray_r", vmin=0, vmax=1)
        ax.set(xticks=[], yticks=[])
        ax.set_ylabel(name, rotation=0, ha="right", va="center")
    figure.savefig("boltzmann.png", dpi=110)
