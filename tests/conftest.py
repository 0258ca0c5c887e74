"""Every test runs with guard bytes around every buffer, and with seeded property tests."""

import math
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from backjit.cpu import memory

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

GUARD = 1024


@pytest.fixture(autouse=True)
def guard_bytes(request, monkeypatch):
    """0xFF makes NaN in either float type, so a stray read spoils a result just as a stray write spoils a guard."""
    original, guards = memory.allocate, []

    def allocate(shape, dtype):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        raw = original((size + 2 * GUARD,), np.uint8)
        guards.extend([raw[:GUARD], raw[-GUARD:]])
        raw[:GUARD] = raw[-GUARD:] = 0xFF
        return raw[GUARD:-GUARD].view(dtype).reshape(shape)

    if not request.node.get_closest_marker("unguarded"):
        for name, module in list(sys.modules.items()):
            if name.startswith("backjit") and getattr(module, "allocate", None) is original:
                monkeypatch.setattr(module, "allocate", allocate)
    yield
    assert all((guard == 0xFF).all() for guard in guards), "a kernel wrote outside its buffer"
