"""Time backjit beside scikit-learn, PyTorch and JAX, and print a Markdown table: python -m benchmarks.compare

Each library has a process of its own. They take turns, so that a machine's changing speed hits all alike, and each
keeps its best time; the first turn, which compiles, does not count. scikit-learn and PyTorch run both on one thread
and on all. A time is one whole call from NumPy arrays. Training accuracy stands in brackets.
"""

import argparse
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from multiprocessing import get_context
from statistics import geometric_mean
from time import perf_counter, sleep

import numpy as np

from . import peers
from .workloads import WORKLOADS, Workload, with_backjit

LIBRARIES = {
    "scikit-learn": peers.with_sklearn,
    "PyTorch": peers.with_torch,
    "JAX": peers.with_jax,
    "backjit": with_backjit,
}
ALSO_ON_ONE_THREAD = ("scikit-learn", "PyTorch")
data = cache(Workload.data)


def take_turn(library: Callable, work: Workload) -> tuple[float, float]:
    X, y = data(work)
    start = perf_counter()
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    entries = [(name, os.cpu_count()) for name in LIBRARIES] + [(name, 1) for name in ALSO_ON_ONE_THREAD]
    print(f"| workload | {' | '.join(LIBRARIES)} | speed-up |\n| --- |{' ---: |' * (len(LIBRARIES) + 1)}")
    ratios = []
    with ExitStack() as stack:
        processes = [(name, stack.enter_context(start_process(threads))) for name, threads in entries]
        for work in map(WORKLOADS.__getitem__, arguments.workloads):
            results = {name: [] for name in LIBRARIES}
            for turn in range(1 + arguments.turns):
                for name, process in processes:
                    result = process.submit(take_turn, LIBRARIES[name], work).result()
                    results[name] += [result] if turn else []
            *others, ours = best = [min(turns) for turns in results.values()]
            ratios.append(min(others)[0] / ours[0])
            cells = [f"{seconds * 1e3:,.1f} ms ({accuracy:.2f})" for seconds, accuracy in best]
            print(f"| {work} | {' | '.join(cells)} | {ratios[-1]:.1f}x |", flush=True)
    print(f"\nGeometric mean over the fastest peer: {geometric_mean(ratios):.1f}x")


if __name__ == "__main__":
    main()
