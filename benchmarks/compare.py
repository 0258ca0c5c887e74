"""Time backjit beside scikit-learn, PyTorch, JAX and ONNX Runtime, and print tables: python -m benchmarks.compare

`racing` has the method. Training accuracy stands in brackets.
"""

import argparse
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from . import boltzmann, images, peers, residual, sequences
from .racing import Entry, ours, peer, race
from .workloads import OTHERS, PERCEPTRONS, PREDICTIONS, WORKLOADS, Workload, with_backjit, with_backjit_perceptron

SKLEARN = peer("scikit-learn", peers.with_sklearn)
DENSE_PEERS = [*SKLEARN, *peer("PyTorch", peers.with_torch), Entry("JAX", peers.with_jax)]


class Heat(NamedTuple):
    """Workloads that the same libraries can run, by the names that the chart gives them."""

    group: str
    entries: list[Entry]
    workloads: dict[str, Workload]


HEATS = [
    Heat(
        "dense",
        [*DENSE_PEERS, ours(with_backjit)],
        {
            "Tiny net, 4 inputs": WORKLOADS["tiny"],
            "Small net, 64 inputs": WORKLOADS["small"],
            "Table, two layers of 64": WORKLOADS["narrow"],
            "Table, two layers of 256": WORKLOADS["table"],
            "Small images as rows": WORKLOADS["images"],
            "Wide net, layers of 1,000": WORKLOADS["wide"],
            "Learning a row at a time": OTHERS["online"],
        },
    ),
    Heat(
        "dense",
        [*SKLEARN, *peer("PyTorch", peers.with_torch_bags), ours(with_backjit)],
        {"Text, 50,000 words": OTHERS["sparse"]},
    ),
    Heat(
        "convolutional",
        [Entry("PyTorch", images.with_torch), ours(images.with_backjit)],
        {
            "Grey images": images.PICTURES["grey"],
            "Colour images": images.PICTURES["colour"],
            "Colour images, batch norm": images.PICTURES["normalised"],
            "Large images": images.PICTURES["large"],
            "Signals, 1-D convolution": images.PICTURES["sequence"],
        },
    ),
    Heat(
        "convolutional",
        [Entry("PyTorch", residual.with_torch), ours(residual.with_backjit)],
        {"Residual net": residual.NETS["narrow"]},
    ),
    Heat(
        "recurrent",
        [*peer("PyTorch", sequences.with_torch), Entry("JAX", sequences.with_jax), ours(sequences.with_backjit)],
        {
            "LSTM": sequences.SIGNALS["lstm"],
            "Wide LSTM": sequences.SIGNALS["wide-lstm"],
            "GRU": sequences.SIGNALS["gru"],
            "LSTM, unequal lengths": sequences.SIGNALS["unequal-lstm"],
        },
    ),
    Heat(
        "perceptron",
        [*peer("scikit-learn", peers.with_sklearn_perceptron), ours(with_backjit_perceptron)],
        {
            "Perceptron, two classes": PERCEPTRONS["two-classes"],
            "Perceptron, ten classes": PERCEPTRONS["ten-classes"],
            "Perceptron on text": PERCEPTRONS["text"],
        },
    ),
    Heat(
        "Boltzmann",
        [
            *peer("scikit-learn", boltzmann.with_sklearn),
            *peer("PyTorch", boltzmann.with_torch),
            Entry("JAX", boltzmann.with_jax),
            ours(boltzmann.with_backjit),
        ],
        {"Boltzmann machine": boltzmann.PATTERNS},
    ),
    Heat(
        "prediction",
        [*DENSE_PEERS, *peer("ONNX Runtime", peers.with_onnxruntime), ours(with_backjit)],
        {"Predicting one row": PREDICTIONS["one-row"], "Predicting 200,000 rows": PREDICTIONS["many-rows"]},
    ),
]


def draw(results: dict[str, dict[str, float]], path: str) -> None:
    import matplotlib.pyplot as plt

    figure, ax = plt.subplots(figsize=(8, 6.5), layout="constrained")
    for group, ratios in results.items():
        bars = ax.barh(list(ratios), np.array(list(ratios.values())) - 1, left=1, label=group)
        ax.bar_label(bars, [f"{ratio:.1f}x" for ratio in ratios.values()], padding=3)
    ax.set(
        xscale="log", xlim=(1, 40), xlabel="speed-up over the fastest of scikit-learn, PyTorch, JAX and ONNX Runtime"
    )
    ax.set_xticks([1, 2, 3, 5, 10, 20], ["1x", "2x", "3x", "5x", "10x", "20x"])
    ax.minorticks_off()
    ax.margins(y=0.01)
    ax.invert_yaxis()
    ax.legend(loc="upper right")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    groups = list(dict.fromkeys(heat.group for heat in HEATS))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", choices=groups, help="all, if none is named")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--chart", help="a picture to write")
    arguments = parser.parse_args()
    results = {group: {} for group in arguments.groups or groups}
    for heat in HEATS:
        if heat.group in results:
            ratios = race(heat.entries, heat.workloads.values(), arguments.turns)
            results[heat.group].update(zip(heat.workloads, ratios, strict=True))
    print(f"Over all: {geometric_mean(ratio for ratios in results.values() for ratio in ratios.values()):.2f}x")
    if arguments.chart:
        draw(results, arguments.chart)
