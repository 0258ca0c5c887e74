"""asv: a new process's time to its first model and prediction, with an empty cache and with a full one."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory

FIRST_MODEL = """
import numpy as np, backjit as bj
X = np.random.default_rng(0).standard_normal((1800, 64), np.float32)
bj.train([bj.Dense(100, "relu"), bj.Dense(10)], X, X[:, :10].argmax(1), loss="cross_entropy", progress=False).predict(X)
"""


class FirstModel:
    param_names, params = ("cache",), (["empty", "full"],)
    number, repeat, rounds, warmup_time = 1, 3, 1, 0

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
