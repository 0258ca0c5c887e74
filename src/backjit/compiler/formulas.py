"""What a formula may use.

Activations, losses and optimisers' rules are formulas: branch-free functions of a namespace `xp` and some values,
written with Python's operators. Each device runs them on values of its own, so that none is written twice.
"""

import math
from functools import cache
from types import SimpleNamespace
from typing import Any, Protocol, cast

import numpy as np

type Value = Any
"""A device's number, or vector of numbers. Python floats mix with it and take its precision."""


class Math(Protocol):
    """The functions that every device offers. They mean what NumPy's and SciPy's do."""

    def abs(self, x: Value, /) -> Value: ...
    def atan(self, x: Value, /) -> Value: ...
    def cos(self, x: Value, /) -> Value: ...
    def erfc(self, x: Value, /) -> Value: ...
    def exp(self, x: Value, /) -> Value: ...
    def expm1(self, x: Value, /) -> Value: ...
    def log(self, x: Value, /) -> Value: ...
    def log1p(self, x: Value, /) -> Value: ...
    def sin(self, x: Value, /) -> Value: ...
    def sqrt(self, x: Value, /) -> Value: ...
    def tanh(self, x: Value, /) -> Value: ...
    def where(self, condition: Value, yes: Value, no: Value, /) -> Value: ...

    def maximum(self, x: Value, floor: Value, /) -> Value:
        """A NaN in `x` comes through, so that a blown-up net is noticed."""


@cache
def on_numpy() -> Math:
    return cast(Math, SimpleNamespace(**vars(np), erfc=np.vectorize(math.erfc, otypes=[float])))
