"""What can be shown on any machine: the simulator's results, the compiler's reports, and the errors."""

import json
import re
from importlib.util import find_spec

import pytest

from tests.helpers import blobs, fit, python

needs_numba_cuda = pytest.mark.skipif(find_spec("numba_cuda") is None, reason="install the extra `cuda13`")
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": 0}


@needs_numba_cuda
@pytest.mark.parametrize(
    "part", ["sequences", "tiles or perceptron or descent", "not (sequences or tiles or perceptron or descent)"]
)
def test_the_device_tests_pass_in_the_simulator(part):
    code = "import sys, pytest; sys.exit(pytest.main(['-q', '-x', '-p', 'no:cacheprovider', *sys.argv[1:]]))"
    assert " passed" in python(code, "tests/cuda/test_device.py", "-k", part, NUMBA_ENABLE_CUDASIM=1).stdout


@needs_numba_cuda
@pytest.mark.parametrize(
    "group", ["small_nets", "large_nets", "perceptrons", "descent", "images", "sequences", "machines", "float64"]
)
def test_every_kernel_links_without_spills_or_stray_float64(group):
    pytest.importorskip("elftools", reason="install the extra `test-cuda`")
    code = "import runpy; runpy.run_module('tests.cuda.compile_only', run_name='__main__')"
    reports = json.loads(python(code, group, **NO_GPU).stdout)
    assert len(reports) >= 10
    for report in reports:
        name, constants = report["name"], report["constants"]
        assert report["mma"] == ("tf32" in constants or "bfloat16" in constants)
        if group != "float64" and "'sin'" not in constants:  # NVIDIA's own sine reduces huge angles in float64
            # Penalties on sparse rows are paid late, by a closed form that needs float64.
            sparse_penalty = ("int32" in constants and "shrinks=True" in constants) or (
                name == "settle_weights" and re.search(r"True, \w+, 128", constants) is not None
            )
            assert report["float64"] == sparse_penalty, report
            assert report["sm_80"]["local_bytes"] == report["sm_90"]["local_bytes"] == 0, report


@pytest.mark.parametrize(
    ("hide", "words"),
    [("None", "numba-cuda package"), pytest.param("0", "NVIDIA GPU and its driver", marks=needs_numba_cuda)],
)
def test_the_error_says_what_is_missing(hide, words):
    code = f"""
        import sys, pytest
        if {hide} is None:
            sys.modules["numba_cuda"] = None
        from tests.helpers import *
        for train in (fit, bj.train_perceptron):
            with pytest.raises(bj.DeviceError, match={words!r}):
                train(*blobs(), device="cuda")
    """
    python(code, **NO_GPU)


def test_the_simulator_needs_numba_cuda_too():
    code = """
        import sys, pytest
        sys.modules["numba_cuda"] = None
        from tests.helpers import *
        with pytest.raises(bj.DeviceError, match="numba-cuda package"):
            fit(*blobs(), device="cuda")
    """
    python(code, NUMBA_ENABLE_CUDASIM=1)


@needs_numba_cuda
def test_a_kernel_that_cannot_be_linked_says_what_to_upgrade():
    code = """
        import pytest
        from types import SimpleNamespace
        from backjit.cuda import card
        from backjit import DeviceError
        from numba.cuda.cudadrv.driver import _Linker
        def link(*_):
            linker = _Linker(cc=(8, 0), lto=True)
            linker.add_ltoir(b"from a newer compiler")
            linker.complete()
        with pytest.raises(DeviceError, match="--upgrade nvidia-nvjitlink"):
            card.Card.launch(SimpleNamespace(_launch=link), None)
    """
    python(code, **NO_GPU)


@needs_numba_cuda
def test_numpys_namespace_is_left_as_it_was():
    python(
        "import numpy as n; old = vars(n).get('row_stack'); import backjit.cuda; assert vars(n).get('row_stack') is old"
    )


def test_the_cpu_never_touches_cuda():
    code = """
        import sys
        from tests.helpers import *
        fit(*blobs()).predict(blobs()[0]), bj.train_perceptron(*blobs())
        assert not [name for name in sys.modules if name.startswith(("numba.cuda", "backjit.cuda", "cuda.bindings"))]
    """
    python(code)


@needs_numba_cuda
def test_a_gpus_model_unpickles_where_there_is_none(tmp_path):
    start = "import pickle, pytest; from tests.helpers import *; X, y = blobs(6); file = Path(sys.argv[1])\n"
    save = "model = fit(X, y, epochs=1, device='cuda'); file.write_bytes(pickle.dumps((model, model.predict_proba(X))))"
    load = (
        "with pytest.warns(UserWarning, match='opens on the CPU'): model, answers = pickle.loads(file.read_bytes())\n"
        "assert model.device == 'cpu'; assert_close(model.predict_proba(X), answers, 1e-6); model.update(X, y)"
    )
    python(start + save, tmp_path / "model", NUMBA_ENABLE_CUDASIM=1)
    python(start + load, tmp_path / "model", **NO_GPU)


def test_precision_on_the_cpu():
    assert fit(*blobs(), precision="bfloat16").history == fit(*blobs()).history
    with pytest.raises(ValueError, match="precision on cpu must be one of 'bfloat16', not 'tf32'"):
        fit(*blobs(), precision="tf32")
    with pytest.raises(ValueError, match="cannot go with dtype='float64'"):
        fit(*blobs(), precision="bfloat16", dtype="float64")
