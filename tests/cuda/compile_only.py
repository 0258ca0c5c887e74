"""Run training against a card that is not there, and compile each kernel that it launches. Prints a JSON report.

python -m tests.cuda.compile_only GROUP
"""

import io
import json
import math
import struct
import sys
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
from elftools.elf.elffile import ELFFile
from numba import cuda
from numba.cuda.codegen import CUDACodeLibrary
from numba.cuda.cudadrv.driver import _Linker
from numba.cuda.dispatcher import _Kernel
from numba.cuda.typing.typeof import typeof
from scipy import sparse

import backjit as bj
from backjit.activations import ACTIVATIONS
from backjit.cuda import card, engine, feed
from backjit.cuda.tuning import TUNING
from backjit.data.gpu_arrays import GpuRows
from backjit.losses import LOSSES
from backjit.sklearn import Perceptron
from tests.helpers import blobs, fit
from tests.images import EVERY_KIND, SPREAD_OUT
from tests.machines import binary_rows
from tests.sequences import NETS, untrained

REPORT = {}
FRAME_SIZE = 0x1104


class AbsentCard(card.Card):
    """Its memory is the host's, and its kernels compute nothing."""

    def __init__(self):
        self.number, self.capability, self.processors, self.shared_bytes = 0, (9, 0), 8, 227 << 10

    def __enter__(self):
        pass

    def __exit__(self, *_):
        pass

    def free_bytes(self):
        return 1e10

    def empty(self, size, dtype):
        return np.zeros(max(1, size), dtype)

    def write(self, array, host, start=0):
        array[start : start + host.size] = host.ravel()

    def read(self, array, start, stop):
        return array[start:stop].copy()

    def copy(self, array, into):
        into[:] = array

    def borrow(self, address, size, dtype, stream, owner):
        return np.zeros(size, dtype)

    def record(self, launches):
        return lambda: None

    def launch(self, launch, stream=0):
        kernel, signature = launch.kernel, tuple(map(typeof, launch.arguments))
        if kernel not in REPORT:
            REPORT[kernel] = signature, inspect(kernel, signature)
        assert REPORT[kernel][0] == signature, f"its constants must fix its types: {REPORT[kernel][0]} or {signature}"


def inspect(kernel, signature):
    """What a launch would run: the kernel's IR, linked with link-time optimisation."""
    function = kernel.dispatcher.py_func
    library = _Kernel(function, signature, **kernel.dispatcher.targetoptions).library
    ptx = library.get_lto_ptx(cc=(8, 0))
    report = {
        "name": function.__name__,
        "constants": repr(kernel.constants),
        "float64": ".f64" in ptx,
        "mma": "mma.sync" in ptx,
    }
    for capability in ((8, 0), (9, 0)):
        linker = _Linker(cc=capability, lto=True)
        linker.add_ltoir(library.get_ltoir(cc=(8, 0)))
        report[f"sm_{capability[0]}0"] = {"local_bytes": frame_bytes(linker.complete().code)}
    return report


def frame_bytes(binary):
    """A thread's stack, which holds any spills. The binary's section `.nv.info` has it in records of 12 bytes."""
    [section] = [section for section in ELFFile(io.BytesIO(binary)).iter_sections() if section.name == ".nv.info"]
    sizes = [size for kind, _, _, size in struct.iter_unpack("<HHII", section.data()) if kind == FRAME_SIZE]
    assert sizes
    return max(sizes)


def small_nets():
    X, y = blobs(64)
    for optimizer, width in [(bj.Adam(), 9), (bj.Adam(), 3000), (bj.SGD(0.1, 0.9, nesterov=True), 8000)]:
        fit(X, y, [bj.Dense(width, "relu"), bj.Dense(3)], optimizer=optimizer, batch_size=1, device="cuda")
    every = [*(bj.Dense(4, name) for name in ACTIVATIONS), bj.Dense(3)]
    fit(X.astype(np.uint8), X[:, :3], every, loss="squared", scaling="standard", device="cuda")
    for loss, link in [(name, loss.link) for name, loss in LOSSES.items()]:
        model = fit(
            X,
            y % 2,
            [bj.Dense(2 if link == "softmax" else 1)],
            loss=loss,
            classes=None if link == "exp" else [0, 1],
            epochs=0,
            device="cuda",
        )
        model.predict(X), model.gradients(X, y % 2)
        with suppress(ValueError):
            model.predict_proba(X)


def large_nets():
    X, y = blobs(512, 256)
    layers = [bj.Dense(256, "gelu"), bj.Dense(256, "gelu"), bj.Dense(3)]
    for precision in (None, "tf32", "bfloat16"):
        fit(X, y, layers, batch_size=512, epochs=1, precision=precision, device="cuda")


def perceptrons():
    X, y = blobs(64)
    for rows in (X, sparse.csr_array(X)):
        for options in ({"rule": "classic"}, {"multiclass": "joint"}, {"rule": "delta"}, {"l1": 0.1}):
            bj.train_perceptron(rows, y, epochs=1, device="cuda", **options)
        Perceptron(penalty="l1", tol=None, max_iter=1, device="cuda").fit(rows, y)
    bj.train_perceptron(np.ones((3, 40_000), np.float32), [0, 1, 2], epochs=1, device="cuda")
    GpuRows(0, (4, 4), (16, 4), np.dtype(np.float32), None, None)[:2]


def descent():
    X, y = blobs(64)
    wavy = bj.CustomActivation(lambda z: math.sin(z) if z > 0 else z, lambda z: math.cos(z) if z > 0 else 1)
    layers = [
        bj.Dense(8),
        bj.BatchNorm(),
        bj.Activation("relu"),
        bj.Dropout(0.1),
        bj.Dense(4),
        bj.LayerNorm(),
        bj.Dense(3),
    ]
    fit(sparse.csr_array(X), y, layers, l1=0.1, clip_norm=1, optimizer=bj.Nadam(), device="cuda")
    fit(X, y, [bj.Dense(3, wavy)], loss="hinge", epochs=0, device="cuda").predict(X)
    for optimizer in (bj.Adagrad(), bj.Adadelta(), bj.RMSprop(momentum=0.5), bj.AdamW(amsgrad=True), bj.AdaMax()):
        fit(X, y, [bj.Dense(1)], loss=bj.Quantile(0.2), optimizer=optimizer, device="cuda")


def images():
    X, y = blobs(64, 98)
    fit(X.reshape(64, 7, 7, 2), y, EVERY_KIND, epochs=1, device="cuda")
    layers = [bj.Conv2D(64, 3, "relu"), bj.Conv2D(64, 3, "relu"), bj.Flatten(), bj.Dense(3)]
    fit(X.reshape(64, 7, 7, 2), y, layers, epochs=1, batch_size=64, precision="bfloat16", device="cuda")
    layers = [bj.Conv2D(2, 1), bj.Residual([bj.Conv2D(2, 1, "relu")]), bj.Flatten(), bj.Dense(3)]
    fit(X.reshape(64, 7, 7, 2), y, layers, epochs=1, device="cuda").jacobian(X.reshape(64, 7, 7, 2))
    fit(X[:, :63].reshape(64, 7, 9), y, [bj.RandomFlip(), bj.RandomShift(1), *SPREAD_OUT], epochs=1, device="cuda")


def sequences():
    for name in ("stacked", "tokens", "windows", "causal", "dilated", "flattened"):
        layers, X, options = NETS[name]
        X = X if name == "tokens" else [np.float32(x) for x in X]
        model, y, _ = untrained(layers, X, dtype="float32", device="cuda", **options)
        model.gradients(X, y)


def machines():
    X = np.float32(binary_rows(64, 20))
    bj.train_rbm(X, 9, visible="gaussian", method="contrastive", epochs=1, device="cuda")
    bj.train_rbm(sparse.csr_array(X), 9, epochs=1, device="cuda")


def float64():
    X, y = blobs(64)
    for TUNING.persistent_multiplies in (1 << 20, 0):
        fit(X.astype(float), y, dtype="float64", device="cuda").predict_proba(X)
    bj.train_perceptron(X, y, epochs=1, dtype="float64", l2=0.1, device="cuda")


if __name__ == "__main__":
    cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(8, 0))
    CUDACodeLibrary._ensure_cc = lambda _, capability: capability or (8, 0)
    absent = AbsentCard()
    engine.open_card = feed.open_card = lambda _: absent
    engine.card_holding = feed.card_holding = lambda _: 0
    globals()[sys.argv[1]]()
    print(json.dumps([report for _, report in REPORT.values()]))
