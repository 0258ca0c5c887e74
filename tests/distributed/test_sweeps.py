"""`train_many` on executors, and the estimators under Dask."""

import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.model_selection import cross_val_score

import backjit as bj
from backjit.sklearn import MLPClassifier
from tests.helpers import LAYERS, assert_same_bits, blobs

X, Y = blobs()
RUNS = [{"seed": seed, "rows": range(seed, 90)} for seed in range(11)] + [{"optimizer": bj.SGD(1e9)}]


class Counted(np.ndarray):
    """It leaves a line in a file each time that it is unpickled."""

    def __reduce__(self):
        return arrive, (np.asarray(self), self.log)


def arrive(array, log):
    with open(log, "a") as file:
        print(os.getpid(), file=file)
    return counted(array, log)


def counted(array, log):
    (array := array.view(Counted)).log = log
    return array


def check_sweep(rows, executor, **options):
    local = bj.train_many(LAYERS, X, Y, RUNS, loss="cross_entropy")
    spread = bj.train_many(LAYERS, rows, Y, RUNS, loss="cross_entropy", executor=executor, **options)
    assert isinstance(spread.pop(), bj.DivergenceError)
    for pair in zip(spread, local[:-1], strict=True):
        assert_same_bits(*pair)


def test_pools_give_the_same_bits_and_get_the_data_once_each(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        check_sweep(X, pool)
        with pytest.raises(ValueError, match=r"in runs\[1\], epochs"):
            bj.train_many(LAYERS, X, Y, [{}, {"epochs": -1}], loss="cross_entropy", executor=pool)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        check_sweep(counted(X, tmp_path / "log"), pool)
    assert len((tmp_path / "log").read_text().split()) == 2
    with pytest.raises(TypeError, match="executor must be"):
        check_sweep(X, "dask")


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.mark.filterwarnings("ignore")
def test_dask(client, tmp_path):
    check_sweep(counted(X, tmp_path / "log"), client.get_executor())
    arrivals = [pid for pid in (tmp_path / "log").read_text().split() if int(pid) != os.getpid()]
    assert len(arrivals) == len(set(arrivals)) == 2

    estimator = MLPClassifier(random_state=0, max_iter=20)
    with joblib.parallel_config("dask"):
        scores = cross_val_score(estimator, X, Y, n_jobs=2, scoring="neg_log_loss")
    np.testing.assert_array_equal(scores, cross_val_score(estimator, X, Y, scoring="neg_log_loss"))

    for victims in (1, 2):  # with both gone, so is the data
        client.wait_for_workers(2)
        (folder := tmp_path / str(victims)).mkdir()

        def kill(model, folder=str(folder), victims=victims):
            if len(os.listdir(folder)) < victims:
                Path(folder, str(os.getpid())).touch()
                deadline = time.monotonic() + 20
                while len(os.listdir(folder)) < victims and time.monotonic() < deadline:
                    time.sleep(0.01)
                os.kill(os.getpid(), signal.SIGTERM)

        check_sweep(X, client.get_executor(), callback=kill)
        assert len(os.listdir(folder)) >= victims


def test_dask_on_large_data(client):
    rows, labels = blobs(200_000, 100)
    options = {"loss": "cross_entropy", "epochs": 1}
    spread = bj.train_many(LAYERS, rows, labels, [{"seed": 0}, {"seed": 1}], executor=client.get_executor(), **options)
    assert_same_bits(spread[1], bj.train(LAYERS, rows, labels, seed=1, **options))


@pytest.mark.filterwarnings("ignore")
def test_an_adaptive_cluster_with_no_worker_yet():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 0, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        cluster.adapt(minimum=0, maximum=1)
        check_sweep(X, client.get_executor())
