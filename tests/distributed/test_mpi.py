"""Real ranks on loopback."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backjit.distributed.epochs import batch_bounds
from tests.helpers import ROOT

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent)
needs_mpi = pytest.mark.skipif(not (MPIEXEC and find_spec("mpi4py")), reason="install the extra `test-clusters`")


def ranks(count, names, folder="", succeeds=True, **environment):
    launch = [MPIEXEC, "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-n", str(count)]
    command = [*launch, sys.executable, "-m", "mpi4py", "-m", "tests.distributed.ranks", names, str(folder)]
    variables = os.environ | {"NUMBA_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | environment
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, timeout=300)
    assert (done.stdout.count("done") == count) == succeeds, done.stdout[-2000:] + done.stderr[-4000:]


@needs_mpi
@pytest.mark.parametrize("count", [2, 3])
def test_ranks_with_uneven_shards_do_what_one_process_does(count):
    ranks(
        count,
        "full_batches_equal_one_process,mini_batches_reach_its_accuracy,short_batches_are_filled,tables_agree",
    )


@needs_mpi
def test_sequences_across_ranks():
    ranks(2, "sequences_equal_one_process")


@needs_mpi
def test_boltzmann_machines_across_ranks():
    ranks(2, "machines_agree_and_learn")


@needs_mpi
def test_errors_reach_every_rank_and_only_one_shows_progress():
    ranks(3, "errors_reach_every_rank")


@needs_mpi
def test_a_killed_job_goes_on_with_other_ranks(tmp_path):
    ranks(2, "killed", tmp_path, succeeds=False)
    ranks(3, "checkpointed", tmp_path)
    assert os.listdir(tmp_path) == ["run0"]


@needs_mpi
@pytest.mark.skipif(find_spec("numba_cuda") is None, reason="install the extra `cuda13`")
def test_ranks_on_the_simulated_gpu_follow_the_cpu():
    ranks(2, "on_the_simulated_gpu", NUMBA_ENABLE_CUDASIM="1")


@given(st.lists(st.integers(1, 200), min_size=1, max_size=9), st.integers(1, 300))
def test_each_step_has_the_global_batch_and_each_row_comes_once(sizes, batch_size):
    counts = np.diff([batch_bounds(sizes, batch_size, rank) for rank in range(len(sizes))])
    assert counts.min() >= 0
    assert counts.sum(axis=1).tolist() == sizes
    assert (counts.sum(axis=0)[:-1] == batch_size).all()
