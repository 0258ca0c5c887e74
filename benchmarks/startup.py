"""asv: a new process's time to its first model and prediction, with an empty cache and a full one; and crowding."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory
from time import perf_counter

FIRST_MODEL = """
import numpy as np, backjit as bj
X = np.random.default_rng(0).standard_normal((1800, 64), np.float32)
bj.train([bj.Dense(100, "relu"), bj.Dense(10)], X, X[:, :10].argmax(1), loss="cross_entropy", progress=False).predict(X)
"""


CROWDED = """
import sys, numpy as np, backjit as bj
X = np.random.default_rng(0).standard_normal((25_600, 50), np.float32)
layers = [bj.Dense(256, "relu"), bj.Dense(256, "relu"), bj.Dense(10)]
bj.train(layers, X, X[:, :10].argmax(1), loss="cross_entropy", threads=int(sys.argv[1]) or None, progress=False)
"""


def track_twice_as_many_processes_as_cores():
    """Their time with default threads, over that with one thread each."""

    def seconds(threads: int) -> float:
        start = perf_counter()
        command = [sys.executable, "-c", CROWDED, str(threads)]
        if any([process.wait() for process in [subprocess.Popen(command) for _ in range(2 * os.cpu_count())]]):  # noqa: C419
            raise RuntimeError("a process failed")
        return perf_counter() - start

    default, single = map(min, zip(*((seconds(0), seconds(1)) for _ in range(3)), strict=True))
    return default / single


class FirstModel:
    param_names = ("cache",)
    params = (["empty", "full"],)
    number = 1
    repeat = 3
    rounds = 1
    warmup_time = 0

    def setup(self, cache):
        self.folder = TemporaryDirectory()
        if cache == "full":
            self.time_new_process(cache)

    def teardown(self, _):
        self.folder.cleanup()

    def time_new_process(self, _):
        subprocess.run(
            [sys.executable, "-c", FIRST_MODEL], env=os.environ | {"NUMBA_CACHE_DIR": self.folder.name}, check=True
        )
