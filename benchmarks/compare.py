"""Time backjit beside scikit-learn, PyTorch and JAX, and print a Markdown table: python -m benchmarks.compare

Each library has a process of its own. They take turns, so that a machine's changing speed hits all alike, and each
keeps its best time; the first turn, which compiles, does not count. scikit-learn and PyTorch run both on one thread
and on all. A time is one whole call from NumPy arrays. Training accuracy stands in brackets.
"""

import argparse
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from multiprocessing import get_context
from statistics import geometric_mean
from time import perf_counter, sleep
from typing import NamedTuple

import numpy as np

from . import images, peers
from .workloads import (
    OTHERS,
    PERCEPTRONS,
    PREDICTIONS,
    WORKLOADS,
    Prediction,
    Predictor,
    Workload,
    with_backjit,
    with_backjit_perceptron,
)


class Entry(NamedTuple):
    """Entries of one name share a column, which shows their best."""

    name: str
    train: Callable
    is_peer: bool = True
    threads: int = os.cpu_count()


ENTRIES = [
    Entry("scikit-learn", peers.with_sklearn),
    Entry("scikit-learn", peers.with_sklearn, threads=1),
    Entry("PyTorch", peers.with_torch),
    Entry("PyTorch", peers.with_torch, threads=1),
    Entry("JAX", peers.with_jax),
    Entry("backjit", with_backjit, is_peer=False),
]
PERCEPTRON_ENTRIES = [
    Entry("scikit-learn", peers.with_sklearn_perceptron),
    Entry("scikit-learn", peers.with_sklearn_perceptron, threads=1),
    Entry("backjit", with_backjit_perceptron, is_peer=False),
]
SPARSE_ENTRIES = [
    entry._replace(train=peers.with_torch_bags) if entry.name == "PyTorch" else entry
    for entry in ENTRIES
    if entry.name != "JAX"
]
IMAGE_ENTRIES = [Entry("PyTorch", images.with_torch), Entry("backjit", images.with_backjit, is_peer=False)]
GROUPS = {
    "networks": (ENTRIES, WORKLOADS | {"online": OTHERS["online"]}),
    "sparse networks": (SPARSE_ENTRIES, {"sparse": OTHERS["sparse"]}),
    "convolutions": (IMAGE_ENTRIES, images.PICTURES),
    "perceptrons": (PERCEPTRON_ENTRIES, PERCEPTRONS),
    "prediction": (ENTRIES, PREDICTIONS),
}
data = cache(lambda work: work.data())


@cache
def trained(library: Callable, work: Prediction) -> Predictor:
    return library(replace(work, rows=2000), *(array[:2000] for array in data(work)))


def take_turn(library: Callable, work: Workload) -> tuple[float, float]:
    X, y = data(work)
    start = perf_counter()
    if isinstance(work, Prediction):
        predict = trained(library, work)
        for first in range(0, work.rows, work.at_once):
            predict(X[first : first + work.at_once])
    else:
        predict = library(work, X, y)
    seconds = perf_counter() - start
    accuracy = float(np.mean(predict(X[:2000]) == y[:2000]))
    sleep(0.2)  # idle threads spin for a while, and would slow the next library
    return seconds, accuracy


def start_process(threads: int) -> ProcessPoolExecutor:
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], str(threads)))
    process = ProcessPoolExecutor(1, get_context("spawn"))
    process.submit(int).result()  # it starts, and reads the environment, with its first task
    return process


def race(
    entries: list[Entry], workloads: Iterable[Workload], turns: int, start: Callable = start_process
) -> list[float]:
    is_peer = {entry.name: entry.is_peer for entry in entries}
    ratios = []
    print(f"| workload | {' | '.join(is_peer)} | speed-up |\n| --- |{' ---: |' * (len(is_peer) + 1)}")
    with ExitStack() as stack:
        processes = [stack.enter_context(start(entry.threads)) for entry in entries]
        for work in workloads:
            results = {name: [] for name in is_peer}
            for turn in range(1 + turns):
                for entry, process in zip(entries, processes, strict=True):
                    result = process.submit(take_turn, entry.train, work).result()
                    results[entry.name] += [result] if turn else []
            best = {name: min(found) for name, found in results.items()}
            ratios.append(min(best[name][0] for name in best if is_peer[name]) / best["backjit"][0])
            cells = [f"{seconds * 1e3:,.1f} ms ({accuracy:.2f})" for seconds, accuracy in best.values()]
            print(f"| {work} | {' | '.join(cells)} | {ratios[-1]:.1f}x |", flush=True)
    print(f"\nGeometric mean over the fastest peer: {geometric_mean(ratios):.1f}x\n")
    return ratios


def draw(results: dict[str, dict[str, float]], path: str) -> None:
    import matplotlib.pyplot as plt

    figure, ax = plt.subplots(figsize=(9, 5.5), layout="constrained")
    for group, ratios in results.items():
        bars = ax.barh(list(ratios), np.array(list(ratios.values())) - 1, left=1, label=group)
        ax.bar_label(bars, [f"{ratio:.1f}x" for ratio in ratios.values()], padding=3)
    ax.set(xscale="log", xlim=(1, 20), xlabel="speed-up over the fastest of scikit-learn, PyTorch and JAX")
    ax.set_xticks([1, 2, 3, 5, 10, 20], ["1x", "2x", "3x", "5x", "10x", "20x"])
    ax.minorticks_off()
    ax.invert_yaxis()
    ax.legend(loc="upper right")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help=", ".join(name for _, table in GROUPS.values() for name in table))
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--chart", help="a picture to write")
    arguments = parser.parse_args()
    results = {}
    for group, (entries, table) in GROUPS.items():
        if chosen := [work for name, work in table.items() if name in (arguments.workloads or table)]:
            results[group] = dict(zip(map(str, chosen), race(entries, chosen, arguments.turns), strict=True))
    print(f"Over all: {geometric_mean(ratio for ratios in results.values() for ratio in ratios.values()):.1f}x")
    if arguments.chart:
        draw(results, arguments.chart)
