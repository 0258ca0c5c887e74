"""The CUDA device. Nothing else imports `numba.cuda`, and nothing imports this until a GPU is asked for."""

from importlib import import_module
from importlib.util import find_spec

import numpy as np

from backjit.errors import DeviceError

if find_spec("numba_cuda") is None:  # Numba's own simulator is older than what the kernels use
    raise DeviceError("device='cuda' needs the numba-cuda package: install backjit's extra `cuda13`, or `cuda12`")

if "row_stack" not in vars(np):
    # NumPy 2.5 removed this name, and one of numba-cuda's modules reads it on import. It is lent for that moment alone.
    vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
    try:
        import_module("numba.cuda.np.arrayobj")
    finally:
        del vars(np)["row_stack"]
