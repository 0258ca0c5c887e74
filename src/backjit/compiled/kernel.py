"""The value that `Model.kernel` returns."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.core.errors import TypingError
from numba.core.typing.typeof import Purpose
from numba.extending import typeof_impl

from backjit.compiled.entries import Entries
from backjit.compiled.networks import NetworkEntries, StreamEntries
from backjit.compiled.numba_type import KernelType
from backjit.compiled.perceptrons import PerceptronEntries
from backjit.cpu.calls import Callee
from backjit.cpu.machine import MOST_THREADS
from backjit.cpu.memory import address
from backjit.errors import DivergenceError
from backjit.learning.learner import Learner
from backjit.learning.network_learner import NetworkLearner
from backjit.learning.perceptron_learner import PerceptronLearner


class Kernel[Face]:
    """A copy of a model, to pass into `@njit` functions. `Model.kernel` makes one.

    Its methods allocate nothing and need no GIL. They take arrays of float32 or float64, in any stride. `forward` and
    `jacobian` may run in many threads at once, as long as none is in `update`. They also work from Python.
    """

    inputs: int
    """The length of a row."""
    outputs: int
    """The number of scores."""

    def __init__(self, entries: Entries, as_model: Callable[[Any], Face]) -> None:
        self.inputs = entries.inputs
        self.outputs = entries.outputs
        self._entries = entries
        self._as_model = as_model
        refusals = entries.refusals
        copies = range(MOST_THREADS if refusals.reset else 1)  # a stream has one state
        absent = Callee(0, 0)
        forward = entries.pool([entries.forward() for _ in copies])
        jacobian = absent if refusals.jacobian else entries.pool([entries.jacobian() for _ in copies])
        update = absent if refusals.update else entries.update()
        table = [*forward, *jacobian, *update, entries.inputs, entries.outputs, entries.targets]
        self._table_address = address(entries.constants(table, np.int64))
        self._numba_type_ = KernelType(refusals, entries.inlined_update)

    def forward(self, x: Any, out: Any) -> None:
        """Write what `decision_function` gives for one raw row, to rounding.

        A row that has NaN or infinity gives NaN. For a recurrent net, x is the next step, and must be finite.
        """
        self._call("forward", x, out)

    def jacobian(self, x: Any, out: Any) -> None:
        """Write the scores' derivatives in that row, as (outputs, inputs)."""
        self._call("jacobian", x, out)

    def update(self, x: Any, target: Any) -> None:
        """Learn from one row, as `Model.update` does.

        Args:
            target: A label, or its place in `Model.classes` if labels are text; a number to regress; or an array with
                a number for each output.
        """
        self._call("update", x, target)

    def reset(self) -> None:
        """Make a recurrent net forget the steps so far."""
        self._call("reset")

    def model(self) -> Face:
        """An ordinary model with all that this kernel has learned. It is for Python alone."""
        state = self._entries.state()
        if not all(math.isfinite(learner.engine.largest(whole_state=True)) for learner in state.learners):
            raise DivergenceError("training diverged in this kernel: its weights overflowed. Try a lower rate.")
        return self._as_model(state)

    def __repr__(self) -> str:
        return f"<Kernel from {self.inputs:,} inputs to {self.outputs:,} outputs>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _kernel_of, (self.model(),)

    def _call(self, method: str, *arguments: Any) -> None:
        if reason := getattr(self._entries.refusals, method, ""):
            raise TypeError(f"this kernel has no {method}: {reason}")
        _from_python()[method](self, *arguments)


def entries_of(learner: Learner) -> Entries:
    """The learner is on the CPU, and becomes theirs."""
    if isinstance(learner, PerceptronLearner):
        return PerceptronEntries(learner)
    assert isinstance(learner, NetworkLearner)
    return StreamEntries(learner) if learner.network.sequence_form else NetworkEntries(learner)


def _kernel_of(model: Any) -> Any:
    return model.kernel()


@cache
def _from_python() -> dict[str, Any]:
    return {
        "forward": numba.njit(lambda net, x, out: net.forward(x, out)),
        "jacobian": numba.njit(lambda net, x, out: net.jacobian(x, out)),
        "update": numba.njit(lambda net, x, target: net.update(x, target)),
        "reset": numba.njit(lambda net: net.reset()),
    }


@typeof_impl.register(Kernel)
def _typeof(kernel: Kernel[Any], context: Any) -> KernelType:
    if context.purpose == Purpose.constant:
        raise TypingError(
            "a kernel cannot be a global of compiled code, which could outlive it: pass it as an argument"
        )
    return kernel._numba_type_
