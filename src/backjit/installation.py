"""Readying an installation, and saying what it has found."""

import platform
from importlib import metadata
from itertools import product

import numba
import numpy as np
from llvmlite import binding

from backjit.compiler.cache import folders
from backjit.cpu.machine import UNIT
from backjit.devices import gpu_count
from backjit.errors import DeviceError
from backjit.layers import Conv2D, Dense, Dropout, Flatten, MaxPool2D
from backjit.tables.training import train_mlp
from backjit.training.network import train
from backjit.training.perceptron import train_perceptron
from backjit.utils.limits import default_threads, memory_limit


def precompile() -> None:
    """Fill the cache with the CPU's kernels for the usual calls, as when building an image for this machine.

    Those are `train_mlp`, `train_perceptron`, and `train` with ReLU and Adam, on float32 and float64 rows and on
    images of bytes. Any other kernel is compiled at its first use.
    """
    numbers = np.random.default_rng(0).standard_normal((60, 16))
    y = np.arange(60) % 3
    numbers[:, :3] += 9 * np.eye(3)[y]  # a perceptron that converges needs one kernel more
    hidden = [Dense(128, "relu"), Dropout(0.1)] * 2
    filters = [Conv2D(2, 2, "relu")] * 2 + [MaxPool2D(2), Flatten()]
    images = numbers.reshape(-1, 4, 4).clip(0).astype(np.uint8)
    for X, scaling in product([numbers, numbers.astype(np.float32), images], (None, "standard")):
        for targets, loss in ((y, "cross_entropy"), (y > 0, "binary_cross_entropy"), (numbers[:, 0], "squared")):
            layers = [*(filters if X is images else hidden), Dense(3 if targets is y else 1)]
            model = train(layers, X, targets, loss=loss, epochs=1, scaling=scaling, threads=2, progress=False)  # type: ignore[arg-type]
            model.predict(X)
            if model.classes is not None:
                model.predict_proba(X)
            if X is not images and scaling:
                train_mlp(X, targets, epochs=1, progress=False).predict(X)
                train_perceptron(X, y if targets is y else y > 0, epochs=99, progress=False).predict(X)


def show_config() -> None:
    """Print what a report of a fault or a timing needs."""
    try:
        gpus = str(gpu_count())
    except DeviceError as error:
        gpus = f"none ({str(error).splitlines()[0]})"
    facts = {
        **{name: metadata.version(name) for name in ("backjit", "numba", "numpy", "scipy")},
        "python": f"{platform.python_version()} on {binding.get_process_triple()}",
        "processor": numba.config.CPU_NAME or binding.get_host_cpu_name(),
        "vectors": f"{UNIT.name}, in tiles of {UNIT.tile_rows} by {UNIT.tile_vectors}",
        "threads": default_threads(),
        "memory": f"{memory_limit():,} bytes",
        "cache": " or ".join(map(str, folders())),
        "GPUs": gpus,
    }
    print("\n".join(f"{name}: {value}" for name, value in facts.items()))
