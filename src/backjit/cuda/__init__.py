"""The CUDA device. Nothing else imports `numba.cuda`, and nothing imports this until a GPU is asked for."""

from importlib.util import find_spec

from numba import config

from backjit.errors import DeviceError

if find_spec("numba_cuda") is None and not config.ENABLE_CUDASIM:
    raise DeviceError("device='cuda' needs the numba-cuda package: install backjit's extra `cuda13`, or `cuda12`")
