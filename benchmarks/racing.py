"""How libraries are timed beside each other.

Each has a process of its own. They take turns, so that a machine's changing speed hits all alike, and each keeps its
best time; the first turn, which compiles, does not count. A time is one whole call from NumPy arrays.
"""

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

from .workloads import Prediction, Predictor, Workload


class Entry(NamedTuple):
    """Entries of one name share a column, which shows their best."""

    name: str
    train: Callable
    is_peer: bool = True
    threads: int = os.cpu_count()


def peer(name: str, train: Callable) -> list[Entry]:
    """A library that runs both on all threads and on one."""
    return [Entry(name, train), Entry(name, train, threads=1)]


def ours(train: Callable) -> Entry:
    return Entry("backjit", train, is_peer=False)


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
