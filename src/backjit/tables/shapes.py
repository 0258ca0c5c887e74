"""The curves that a table's numbers go through. Each works on arrays, and on single numbers in compiled code."""

from typing import Any

import numpy as np

from backjit.cpu.jit import helper

RAMP_HEIGHT = 0.8
MARGIN = 0.2
"""Within training's range, a prediction may pass the targets' by this share of their span."""


@helper
def clipped(values: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(values, low), high)


@helper
def softened(scaled: Any, softness: float) -> Any:
    return scaled / np.sqrt(1 + softness * scaled * scaled)


@helper
def ramp(values: Any, start: Any, slope: Any) -> Any:
    return clipped((values - start) * slope, 0.0, RAMP_HEIGHT)


@helper
def with_margin(lows: Any, highs: Any) -> tuple[Any, Any]:
    return lows - MARGIN * (highs - lows), highs + MARGIN * (highs - lows)
