"""Threads, forks, signals and the cache: what happens around the kernels."""

import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import backjit as bj
from tests.helpers import blobs, fit, python

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork, signals or POSIX permissions")
SCORES = """
    import backjit as bj
    layers = [bj.Dense(1, "leaky_relu")]
    model = bj.train(layers, [[0.0]], [0], loss="squared", epochs=0, initial_weights=[([[1]], [0])])
    print(round(float(model.predict([[-100.0]])[0]), 3))
"""


@pytest.fixture
def installed(tmp_path):
    """A copy of the package, without its cache."""
    shutil.copytree(Path(bj.__file__).parent, tmp_path / "backjit", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


@pytest.mark.parametrize("layer", ["workqueue", "omp", "tbb"])
def test_two_threads_train_and_predict_at_once(layer):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        import numba
        from tests.helpers import *
        try:
            numba.get_num_threads()
        except ValueError:
            print("absent")
            raise SystemExit
        X, y = blobs(4000, 40)
        def work(seed):
            model = fit(X, y, [bj.Dense(64, "relu"), bj.Dense(3)], seed=seed, threads=2, batch_size=128)
            return flat(model.weights).tobytes(), model.predict_proba(X).tobytes()
        assert list(ThreadPoolExecutor(3).map(work, range(9))) == list(map(work, range(9)))
    """
    if "absent" in python(code, NUMBA_THREADING_LAYER=layer).stdout:
        pytest.skip(f"Numba has no {layer} layer here")


def test_many_threads_predict_on_one_model():
    X, y = blobs(3000)
    model = fit(X, y)
    expected = model.decision_function(X)
    parts = [slice(start, start + 1 + start % 700) for start in range(0, 3000, 7)]
    for part, found in zip(
        parts, ThreadPoolExecutor(8).map(lambda part: model.decision_function(X[part]), parts), strict=True
    ):
        np.testing.assert_array_equal(found, expected[part])


def test_more_workers_than_cores_give_the_same_bits():
    code = """
        from tests.helpers import *
        X, y = blobs(3000, 40)
        layers = [bj.Dense(70, "relu"), bj.Dense(3)]
        for batch_size in (10, 333, "full"):
            assert_same_bits(*(fit(X, y, layers, threads=threads, batch_size=batch_size) for threads in (1, 11)))
    """
    python(code, NUMBA_NUM_THREADS=11)


@posix_only
def test_children_forked_after_training_can_train():
    python("""
        import multiprocessing
        from tests.helpers import *
        X, y = blobs(4000, 40)
        def work(seed):
            return fit(X, y, [bj.Dense(64, "relu"), bj.Dense(3)], seed=seed, threads=2).history
        expected = [work(0), work(1)]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map_async(work, [0, 1]).get(120) == expected
    """)


@posix_only
@pytest.mark.parametrize("batch_size", [1, "full"])
def test_ctrl_c_ends_training(batch_size):
    code = f"""
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        from tests.helpers import *
        X, y = blobs(20_000, 40)
        options = dict(layers=[bj.Dense(64, "relu"), bj.Dense(3)], batch_size={batch_size!r}, threads=2)
        before = fit(X, y, **options)
        threading.Timer(0.3, os.kill, (os.getpid(), {int(signal.SIGINT)})).start()
        try:
            fit(X, y, epochs=10**9, **options)
        except KeyboardInterrupt:
            print("interrupted")
        assert_same_bits(before, fit(X, y, **options))
    """
    assert "interrupted" in python(code).stdout


def test_denormals_are_flushed_and_the_callers_mode_is_kept():
    tiny = np.float32(1e-20)
    model = fit([[0.0]], [0], [bj.Dense(1)], loss="squared", epochs=0, initial_weights=[([[tiny]], [0])])
    assert model.predict([[tiny]]) == 0
    assert tiny * tiny > 0


def test_importing_compiles_nothing(tmp_path):
    code = "import sys, backjit; assert not {'scipy.special', 'tqdm', 'psutil', 'numba.cuda'} & set(sys.modules)"
    assert not python(code, NUMBA_CACHE_DIR=tmp_path).stderr
    assert not list(tmp_path.rglob("*.nb?"))


def test_processes_share_an_empty_cache(tmp_path):
    code = "from tests.helpers import *; X, y = blobs(); print(fit(X, y).predict_proba(X).sum(axis=0))"
    first, second = ThreadPoolExecutor(2).map(lambda _: python(code, NUMBA_CACHE_DIR=tmp_path), range(2))
    entries = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}
    warm = python(code, NUMBA_CACHE_DIR=tmp_path)
    assert first.stdout == second.stdout == warm.stdout
    assert "compiling" in first.stderr + second.stderr
    assert not warm.stderr
    assert entries == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}


def test_an_upgrade_runs_new_kernels_and_clears_the_old(installed):
    environment = {"PYTHONPATH": installed, "NUMBA_CACHE_DIR": installed / "cache"}
    assert python(SCORES, **environment).stdout.strip() == "-1.0"
    before = set(installed.rglob("*.nb?"))
    source = installed / "backjit" / "activations.py"
    source.write_text(source.read_text("utf-8").replace("LEAK = 0.01", "LEAK = 0.5"), "utf-8")
    assert python(SCORES, **environment).stdout.strip() == "-50.0"
    after = set(installed.rglob("*.nb?"))
    assert len(after) == len(before) > 0
    assert not after & before


def test_an_upgrade_inside_a_zip_runs_new_kernels(installed, tmp_path_factory):
    place = tmp_path_factory.mktemp("zipped")
    source = installed / "backjit" / "activations.py"
    for leak, expected in {"0.01": "-1.0", "0.05": "-5.0"}.items():
        source.write_text(source.read_text("utf-8").replace("LEAK = 0.01", f"LEAK = {leak}"), "utf-8")
        archive = shutil.make_archive(place / "app", "zip", installed)
        assert python(SCORES, PYTHONPATH=archive, NUMBA_CACHE_DIR=place / "cache").stdout.strip() == expected


def test_a_filled_cache_is_used_where_nothing_can_be_written(tmp_path):
    python(SCORES, NUMBA_CACHE_DIR=tmp_path)
    read_only = """
    import sys
    def refuse(event, arguments):
        if event == "open" and "w" in str(arguments[1]):
            raise PermissionError(arguments[0])
    sys.addaudithook(refuse)"""
    done = python(read_only + SCORES, NUMBA_CACHE_DIR=tmp_path)
    assert (done.stdout.strip(), done.stderr) == ("-1.0", "")


@posix_only
def test_ctrl_c_while_compiling_is_not_swallowed(tmp_path):
    code = """
        import os, signal, pytest
        from numba.core import event
        from tests.helpers import *
        signal.signal(signal.SIGINT, signal.default_int_handler)
        class Interrupt(event.Listener):
            sent = False
            def on_start(self, _):
                if not self.sent:
                    self.sent = True
                    os.kill(os.getpid(), signal.SIGINT)
            def on_end(self, _): pass
        event.register("numba:run_pass", Interrupt())
        with pytest.raises(KeyboardInterrupt):
            bj.train_perceptron(*blobs())
        print(bj.train_perceptron(*blobs()).score(*blobs()))
    """
    assert float(python(code, NUMBA_CACHE_DIR=tmp_path).stdout) > 0.9


@posix_only
def test_the_users_own_parallel_code_may_run_beside_training_and_before_a_fork():
    code = """
        import os, threading, numba
        from tests.helpers import *
        total = numba.njit(parallel=True, nogil=True)(lambda numbers: numbers.sum())
        X, y = blobs(4000, 40)
        expected, stop = fit(X, y, threads=2), threading.Event()
        def add_up():
            while not stop.is_set():
                total(X)
        total(X)
        (thread := threading.Thread(target=add_up)).start()
        for _ in range(20):
            assert_same_bits(fit(X, y, threads=2), expected)
        stop.set(), thread.join()
        if not (child := os.fork()):
            os._exit(int(fit(X, y, threads=2).history != expected.history))
        print(os.waitpid(child, 0)[1])
    """
    assert python(code, NUMBA_THREADING_LAYER="workqueue").stdout.strip() == "0"


@posix_only
def test_it_works_where_no_cache_can_be_written(installed):
    """A file in each folder's place stops even root."""
    for package in installed.rglob("__init__.py"):
        (package.parent / "__pycache__").touch()
    done = python(SCORES, PYTHONPATH=installed, NUMBA_CACHE_DIR="", HOME=os.devnull, XDG_CACHE_HOME=os.devnull)
    assert done.stdout.strip() == "-1.0"
    assert done.stderr.count("no cache folder") == 1


def test_damaged_cache_entries_are_misses_and_are_rewritten(tmp_path):
    python(SCORES, NUMBA_CACHE_DIR=tmp_path)
    damages = [lambda content: b"", lambda content: content[:-100], lambda content: content[:-900] + bytes(900)]
    for number, path in enumerate(sorted(tmp_path.rglob("*.nbc"))):
        path.write_bytes(damages[number % 3](path.read_bytes()))
    mending, mended = (python(SCORES, NUMBA_CACHE_DIR=tmp_path) for _ in range(2))
    assert mending.stdout.strip() == mended.stdout.strip() == "-1.0"
    assert "compiling" in mending.stderr
    assert not mended.stderr


@posix_only
def test_a_full_disk_costs_only_the_caching(tmp_path):
    limit = "\n    import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert python(limit + SCORES, NUMBA_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1).stdout.strip() == "-1.0"
    assert not list(tmp_path.rglob("*.nbc"))


@posix_only
def test_a_child_forked_while_another_thread_compiles_can_train(tmp_path):
    code = """
        import os, signal, threading, time
        from tests.helpers import *
        thread = threading.Thread(target=bj.train_perceptron, args=blobs())
        thread.start()
        time.sleep(0.5)
        if not (child := os.fork()):
            signal.alarm(200)
            os._exit(int(bj.train_perceptron(*blobs()).score(*blobs()) < 0.9))
        thread.join()
        print(os.waitpid(child, 0)[1])
    """
    assert python(code, NUMBA_CACHE_DIR=tmp_path).stdout.strip() == "0"


def test_numba_without_its_compiler_is_named():
    with pytest.raises(AssertionError, match="NUMBA_DISABLE_JIT"):
        python(SCORES, NUMBA_DISABLE_JIT=1)


def test_another_quantile_compiles_nothing(tmp_path):
    code = "import sys, backjit as bj; bj.train([bj.Dense(1)], [[0.0]], [1.5], loss=bj.Quantile(float(sys.argv[1])))"
    first, second = (python(code, q, NUMBA_CACHE_DIR=tmp_path) for q in (0.1, 0.2))
    assert "compiling" in first.stderr
    assert not second.stderr
