"""On a GPU, check backjit against its own CPU, then race PyTorch and JAX: python -m benchmarks.gpu

It runs from the checkout, with nothing to install where numba-cuda, PyTorch, JAX and Optax are present, and starts no
workload after eight minutes. The method is that of `racing`: a time is one whole call from NumPy arrays, copies to the
card included. Everything multiplies in float32, except the last column. A peer that has no GPU is left out.

--tiny shrinks every workload and stays in one process. It checks this script, and its times mean nothing.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import monotonic

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))
os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", JAX_DEFAULT_MATMUL_PRECISION="highest")

from . import peers
from .racing import Entry, race, start_process
from .workloads import WORKLOADS, Workload, with_backjit

SECONDS = 480


def entries() -> list[Entry]:
    import jax
    import torch

    found = []
    if torch.cuda.is_available():
        found.append(Entry("PyTorch", partial(peers.with_torch, device="cuda")))
        found.append(Entry("PyTorch, graphs", partial(peers.with_torch, device="cuda", graphs=True)))
    if jax.default_backend() == "gpu":
        found.append(Entry("JAX", peers.with_jax))
    return [
        *found,
        Entry("backjit, CPU", with_backjit, is_peer=not found),
        Entry("backjit", partial(with_backjit, device="cuda"), is_peer=False),
        Entry("backjit, tf32", partial(with_backjit, device="cuda", precision="tf32"), is_peer=False),
    ]


def shrunk(work: Workload) -> Workload:
    widths = tuple(max(3, width // 5) for width in work.widths)
    return replace(work, rows=80, widths=widths, batch_size=min(work.batch_size, 24), epochs=1)


def check_against_the_cpu(workloads: dict[str, Workload]) -> bool:
    """A few steps of plain descent on each workload, and a perceptron on whole numbers, whose sums are exact."""
    from scipy import sparse

    import backjit as bj

    def flat(model: bj.Model) -> np.ndarray:
        return np.concatenate([array.ravel() for arrays in model.weights for array in arrays])

    errors = {}
    for name, work in workloads.items():
        X, y = (array[: 3 * work.batch_size + 5] for array in work.data())
        layers = [*(bj.Dense(units, "tanh") for units in work.widths[1:-1]), bj.Dense(work.widths[-1])]
        train = partial(bj.train, layers, X, y, loss="cross_entropy", optimizer=bj.SGD(0.1), batch_size=work.batch_size)
        start = flat(train(epochs=0))
        expected = flat(train(epochs=1))
        for precision, bound in {None: 1e-3, "tf32": 1e-2, "bfloat16": 1e-1}.items():
            found = flat(train(epochs=1, device="cuda", precision=precision))
            errors[f"{name}, {precision or 'float32'}"] = (
                np.linalg.norm(found - expected) / np.linalg.norm(expected - start),
                bound,
            )
    X, y = workloads["table"].data()
    for name, rows in {"dense": X.round(), "sparse": sparse.csr_array(X.round())}.items():
        train = partial(bj.train_perceptron, rows, y, rule="classic", epochs=2, scaling=None)
        errors[f"perceptron, {name}"] = np.abs(flat(train(device="cuda")) - flat(train())).max(), 0
    for name, (error, bound) in errors.items():
        print(f"{name:24} error {error:.1e}  {'ok' if error <= bound else 'WRONG'}", flush=True)
    return all(error <= bound for error, bound in errors.values())


if __name__ == "__main__":
    deadline = monotonic() + SECONDS
    is_tiny = sys.argv[1:] == ["--tiny"]
    workloads = {name: shrunk(work) if is_tiny else work for name, work in WORKLOADS.items()}
    if not check_against_the_cpu(workloads):
        sys.exit("the GPU's results differ from the CPU's")
    in_time = (work for work in workloads.values() if monotonic() < deadline)
    race(entries(), in_time, turns=1 if is_tiny else 3, start=ThreadPoolExecutor if is_tiny else start_process)
