"""What `test_mpi.py` runs on every rank: mpiexec -n 3 python -m mpi4py -m tests.distributed.ranks NAME FOLDER"""

import io
import os
import signal
import sys
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mpi4py import MPI
from scipy import sparse

import backjit as bj
from tests.helpers import assert_close, blobs, fit, flat
from tests.machines import BARS_AND_STRIPES
from tests.sequences import ragged, tokens

COMM = MPI.COMM_WORLD
LAST = COMM.rank == COMM.size - 1


def own(rows):
    """Uneven shards: the first has a fortieth of the rows."""
    cuts = [0, *([rows // 40, rows // 3] if COMM.size == 3 else [rows // 40] * (COMM.size - 1)), rows]
    return slice(*cuts[COMM.rank : COMM.rank + 2])


def sorted_blobs(rows):
    """In order of class, so that shards lack classes."""
    X, y = blobs(rows, 8)
    X = X + 3 * np.random.default_rng(1).standard_normal(X.shape)
    return X[y.argsort(kind="stable")], np.array(["a", "bb", "ccc"])[np.sort(y)]


def assert_agreed(model):
    found = COMM.allgather((flat(model.weights).tobytes(), model.history, model.converged, model.summary()))
    assert found.count(found[0]) == COMM.size


def full_batches_equal_one_process():
    (X, y), mine = sorted_blobs(200), own(200)
    weights, images = np.arange(200) % 5, [bj.Reshape((2, 4)), bj.Conv2D(3, 2, "relu"), bj.Flatten(), bj.Dense(3)]
    cases = [
        (X, y, {}),
        (X * 100 + 1e6, y, {"scaling": "standard", "class_weight": "balanced", "sample_weight": weights}),
        (X, y, {"scaling": "robust", "l1": 0.01, "l2": 0.1, "clip_norm": 0.5, "restarts": 2}),
        (X, X[:, :3] ** 2, {"loss": "squared", "optimizer": bj.LBFGS()}),
        (X, X[:, :3] ** 2, {"loss": "squared", "validation": True, "metric": "r2", "patience": 2}),
        (X, y, {"validation": True, "metric": "accuracy", "optimizer": bj.Adam(bj.schedules.cosine(0.1))}),
        (
            sparse.csr_array(X * (X > 0)),
            y,
            {"scaling": "standard", "layers": [bj.Dense(4), bj.LayerNorm(), bj.Dense(3)]},
        ),
        (X, y, {"layers": images, "scaling": "standard"}),
    ]
    for rows, targets, options in cases:
        models = []
        for part, comm in ((slice(None), None), (mine, COMM)):
            given = {"epochs": 6, "batch_size": "full", "dtype": "float64", "optimizer": bj.Adam(0.05)} | options
            given |= {"sample_weight": weights[part]} if "sample_weight" in options else {}
            given |= {"validation": (rows[part] + 1, targets[part])} if "validation" in options else {}
            models.append(fit(rows[part], targets[part], comm=comm, **given))
        assert_agreed(models[1])
        assert_close(models[1].weights, models[0].weights, 1e-8)
        assert_close([*models[1].history.values()], [*models[0].history.values()], 1e-8)


def mini_batches_reach_its_accuracy():
    (X, y), mine = sorted_blobs(3000), own(3000)
    norms = [bj.Dense(9), bj.LayerNorm(), bj.Activation("relu"), bj.Dropout(0.1), bj.Dense(3)]
    for options in ({"batch_size": 32}, {"layers": norms, "validation": 0.1, "patience": 2}, {"seed": None}):
        options |= {"epochs": 5, "optimizer": bj.Adam(0.01)}
        assert_agreed(model := fit(X[mine], y[mine], comm=COMM, **options))
        assert model.score(X, y) > fit(X, y, **options).score(X, y) - 0.025
    # Ranks that step alone need shards that are alike.
    mixed = np.random.default_rng(0).permutation(3000)[mine]
    for options in ({"sync_every": 4}, {"layers": [bj.Dense(9), bj.BatchNorm(), bj.Dense(3)]}):
        options |= {"epochs": 8, "batch_size": 128, "optimizer": bj.Adam(0.01)}
        assert_agreed(model := fit(X[mixed], y[mixed], comm=COMM, **options))
        assert model.score(X, y) > fit(X, y, **options).score(X, y) - 0.025
    for rows, options in (
        (X, {}),
        (sparse.csr_array(X), {"l2": 1e-5}),
        (X, {"rule": "pocket"}),
        (X, {"rule": "delta"}),
    ):
        assert_agreed(model := bj.train_perceptron(rows[mixed], y[mixed], comm=COMM, epochs=9, **options))
        assert model.score(X, y) > bj.train_perceptron(rows, y, epochs=9, **options).score(X, y) - 0.04
    clear = X[:, :2] + 40 * (y == "a")[:, None]
    assert bj.train_perceptron(clear[mine], y[mine] == "a", comm=COMM).converged


def short_batches_are_filled():
    """A batch of two rows would give batch norm a mean far from the rest's, and at this momentum it would stay."""
    X, y = blobs(130)
    X[128:] += 50
    layers = [bj.BatchNorm(momentum=1), bj.Dense(3)]
    mine = slice(COMM.rank, None, COMM.size)
    model = fit(X[mine], y[mine], layers, batch_size=128, epochs=1, shuffle=False, comm=COMM)
    assert np.abs(model.weights[0][2] - X.mean(axis=0)).max() < 2
    assert_agreed(model)


def sequences_equal_one_process():
    lengths = np.arange(3, 44) % 9
    X, tags, mine = ragged(lengths, 2), tokens(lengths, 3), own(41)
    options = {"batch_size": "full", "dtype": "float64", "scaling": "standard", "l2": 0.1, "truncate": 3}
    for layers, y in (([bj.LSTM(3)], lengths % 3), ([bj.GRU(3, sequences=True)], tags)):
        alone = fit(X, y, [*layers, bj.Dense(3)], **options)
        together = fit(X[mine], y[mine], [*layers, bj.Dense(3)], comm=COMM, **options)
        assert_close(
            [*together.weights, [*together.history.values()]], [*alone.weights, [*alone.history.values()]], 1e-9
        )
        assert_agreed(fit(X[mine], y[mine], [*layers, bj.Dense(3)], comm=COMM, batch_size=7, validation=0.2))


def machines_agree_and_learn():
    X, mine = np.tile(BARS_AND_STRIPES, (50, 1)), own(700)
    for sync_every in (1, 3):
        model = bj.train_rbm(X[mine], 16, epochs=500, comm=COMM, sync_every=sync_every)
        assert_agreed(model.update(X))  # so the chains agree too
        assert model.log_likelihood(X).mean() > -4
    resumed = bj.train_rbm(X[mine], 4, epochs=1, comm=COMM).resume(X[mine], 2, comm=COMM)
    assert resumed.history == bj.train_rbm(X[mine], 4, epochs=3, comm=COMM).history
    stack = bj.train_dbn(X[mine], [6, 4], visible="gaussian", epochs=2, validation=0.2, comm=COMM)
    assert_agreed(stack)
    assert_agreed(stack.fine_tune(X[mine], X[mine, 0] + 0.5, epochs=2, comm=COMM))


def tables_agree():
    (X, y), mine = sorted_blobs(1200), own(1200)
    frame = pd.DataFrame(
        {"x": X[:, 0], "late": np.where(np.arange(1200) < 100, None, X[:, 1]), "kind": np.roll(y, 100)}
    )
    for targets in (y, X[:, 0] * X[:, 1]):
        options = {"hidden": 16, "ensemble": 2, "epochs": 20}
        model, alone = (
            bj.train_mlp(frame[mine], targets[mine], comm=COMM, **options),
            bj.train_mlp(frame, targets, **options),
        )
        assert_agreed(model.resume(frame[mine], targets[mine], 1, comm=COMM))
        assert model.summary().splitlines()[:2] == alone.summary().splitlines()[:2]
        assert model.score(frame, targets) > alone.score(frame, targets) - 0.05
    assert_agreed(fit(X[mine], y[mine], comm=COMM, validation=0.01, metric="accuracy"))  # the first rank holds none out


def errors_reach_every_rank():
    (X, y), mine = sorted_blobs(400), own(400)
    X, y = X[mine], y[mine]
    spoiled = np.where((np.arange(len(X)) == 7)[:, None] & LAST, np.nan, X)

    def fails(model):
        return 1 / (not LAST)

    cases = [
        (lambda: fit(spoiled, y, comm=COMM), ValueError, "row 7, column 0 is NaN"),
        (lambda: fit(spoiled, y, comm=COMM, sync_every=3), ValueError, "row 7"),
        (lambda: fit(spoiled, y, comm=COMM, scaling="standard"), ValueError, "row 7"),
        (lambda: fit(spoiled, y, comm=COMM, optimizer=bj.LBFGS()), ValueError, "row 7"),
        (lambda: bj.train_perceptron(spoiled, y, comm=COMM, scaling=None), ValueError, "row 7"),
        (lambda: bj.train_mlp(np.where(np.isnan(spoiled), np.inf, X), y, comm=COMM), ValueError, "row 7"),
        (lambda: fit(X[: 0 if LAST else None], y, comm=COMM), ValueError, "0 rows"),
        (lambda: fit(X[:, LAST:], y, comm=COMM), ValueError, "ranks differ in the columns"),
        (lambda: fit(X, np.arange(len(y)) % 3 if LAST else y, comm=COMM), ValueError, "labels are numbers"),
        (lambda: fit(X, y, comm=COMM, epochs=2 + LAST), ValueError, "ranks differ in epochs"),
        (lambda: bj.train_mlp(X, y, comm=COMM, ensemble=2 + LAST), ValueError, "ranks differ in ensemble"),
        (lambda: fit(X, y, comm=COMM, optimizer=bj.SGD(lambda step: 0.1 + LAST)), ValueError, "ranks differ in their"),
        (lambda: fit(X, y, comm=COMM).update(X, y).resume(X, y, 1, comm=COMM), ValueError, "ranks differ in their"),
        (lambda: fit(X, y, comm=COMM, validation=(X, y, np.ones(len(y)))[: 2 + LAST]), ValueError, "in validation"),
        (lambda: fit(X, y, comm=COMM, optimizer=bj.SGD(1e6)), bj.DivergenceError, "epoch 1"),
        (lambda: fit(X, y, comm=COMM, optimizer=bj.Adam(1e6)), bj.DivergenceError, "epoch"),
        (lambda: fit(X, y, comm=COMM, callback=fails), (ZeroDivisionError, RuntimeError), "division"),
        (lambda: fit(X, y, comm=COMM, checkpoint="/no/such/folder/run"), OSError, "does not exist"),
    ]
    for call, kind, words in cases:
        with pytest.raises(kind, match=words):
            call()
    with redirect_stderr(io.StringIO()) as shown:
        assert len(fit(X, y, comm=COMM, callback=lambda model: LAST, progress=True).history["loss"]) == 1
    assert ("epoch" in shown.getvalue()) == (COMM.rank == 0)


def checkpointed(dies_at=None):
    (X, y), mine = sorted_blobs(200), own(200)

    def callback(model):
        seen.append(len(model.history["loss"]))
        COMM.Barrier()
        if seen[-1] == dies_at and LAST:
            os.kill(os.getpid(), signal.SIGKILL)
        COMM.Barrier()

    seen, options = [], {"epochs": 6, "batch_size": "full", "dtype": "float64", "scaling": "standard"}
    model = fit(
        X[mine], y[mine], comm=COMM, checkpoint=Path(sys.argv[2], f"run{COMM.rank}"), callback=callback, **options
    )
    assert seen == [4, 5, 6]
    assert_close(model.weights, fit(X, y, **options).weights, 1e-8)


def killed():
    checkpointed(dies_at=3)


def on_the_simulated_gpu():
    (X, y), mine = sorted_blobs(9), slice(COMM.rank * 3, 9 if LAST else 3)
    options = {"layers": [bj.Dense(3)], "batch_size": 5, "epochs": 2, "l2": 0.1, "comm": COMM}
    for sync_every in (1, 2):
        gpu, cpu = (
            fit(X[mine], y[mine], device=device, sync_every=sync_every, **options) for device in ("cuda", "cpu")
        )
        assert gpu.device == "cuda:0"
        assert_close([*gpu.weights, [gpu.history["loss"]]], [*cpu.weights, [cpu.history["loss"]]], 1e-5)
    rows, tags = ragged([3, 0, 2, 4], 2)[COMM.rank :: 2], tokens([3, 0, 2, 4], 3)[COMM.rank :: 2]
    options |= {"layers": [bj.RNN(2, sequences=True), bj.Dense(3)], "batch_size": 3, "epochs": 1}
    gpu, cpu = (fit(rows, tags, device=device, **options) for device in ("cuda", "cpu"))
    assert_close([*gpu.weights, [gpu.history["loss"]]], [*cpu.weights, [cpu.history["loss"]]], 1e-5)


if __name__ == "__main__":
    for name in sys.argv[1].split(","):
        globals()[name]()
    print("done")
