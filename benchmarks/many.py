"""256 nets of 64-32-10 on the digits, beside JAX's `vmap` and scikit-learn under joblib: python -m benchmarks.many"""

import os
from functools import cache

import numpy as np

from . import peers
from .racing import Entry, race
from .workloads import DIGITS, NETS, Predictor, Workload


def with_backjit(work: Workload, X: np.ndarray, y: np.ndarray, **options: object) -> Predictor:
    import backjit as bj

    layers = [bj.Dense(work.widths[1], "relu"), bj.Dense(work.widths[2])]
    runs = [{"seed": seed} for seed in range(NETS)]
    shared = {"loss": "cross_entropy", "batch_size": work.batch_size, "epochs": work.epochs, "progress": False}
    return bj.train_many(layers, X, y, runs, **shared | options)[-1].predict


def with_joblib(work: Workload, X: np.ndarray, y: np.ndarray) -> Predictor:
    from joblib import Parallel, delayed

    return Parallel(os.cpu_count(), idle_worker_timeout=20)(
        delayed(peers.with_sklearn)(work, X, y) for _ in range(NETS)
    )[-1]


@cache
def _vmapped() -> tuple:
    import jax

    start, run, predict = peers.jax_functions()
    return jax.jit(jax.vmap(start)), jax.jit(jax.vmap(run, in_axes=(0, 0, None, None))), predict


def with_vmap(work: Workload, X: np.ndarray, y: np.ndarray) -> Predictor:
    import jax

    (start, run, predict) = _vmapped()
    rng = np.random.default_rng(0)
    layers, batches = jax.tree.map(lambda *parts: np.stack(parts), *(peers.jax_start(work, rng) for _ in range(NETS)))
    last = jax.tree.map(lambda part: part[-1], jax.block_until_ready(run((layers, start(layers)), batches, X, y)))
    return lambda rows: np.asarray(predict(last, rows))


if __name__ == "__main__":
    entries = [
        Entry("scikit-learn", with_joblib, threads=1),
        Entry("JAX", with_vmap),
        Entry("backjit", with_backjit, is_peer=False),
    ]
    race(entries, [DIGITS], turns=2)
