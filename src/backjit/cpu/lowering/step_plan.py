"""A step's calls, gathered into phases."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from backjit.cpu import machine
from backjit.cpu.calls import Call
from backjit.cpu.kernels.timelines import BY_ROWS, IN_BLOCKS, WHOLE, OnSteps, on_steps
from backjit.cpu.lowering.workspace import Workspace
from backjit.cpu.memory import address
from backjit.graph.step import Mode, Step
from backjit.graph.timelines import ROWS


class Reach(NamedTuple):
    """What a call takes for its rows."""

    timeline: int
    manner: int = WHOLE
    order: int = 0


SEQUENCES = Reach(ROWS, IN_BLOCKS)
"""That of a call which shares out sequences, and finds their steps by itself."""

IMAGES = Reach(ROWS, BY_ROWS)
"""That of a call which writes no row but its task's own. Even a few images can then be shared evenly."""

Placed = tuple[Reach, Call]


class StepPlan:
    """Threads wait for each other between phases, and only there."""

    def __init__(self, workspace: Workspace, step: Step, batch_size: int, gradient: int) -> None:
        self.step = step
        self.batch_size = batch_size
        self.gradient = gradient
        """The address of the stored gradient, or 0 if the step needs none."""
        self.timeline = ROWS
        """That of the node whose calls are being added. On any other, they take steps for their rows."""
        self.on_images = False
        """Whether that node reads or writes images."""
        self.reduction_calls: list[Call] = []
        """They add up partial gradients, in the phase after the gradients'."""
        self._workspace = workspace
        self._preparations: tuple[list[Call], list[Call]] = [], []
        self._phases: list[list[Placed]] = [[]]
        self._gradient_calls: list[Placed] = []

    def by_rows(self, *calls: Call, reads_data: bool = False, reads_targets: bool = False) -> None:
        """Each task takes its own rows through these calls, with no wait. Results count as targets."""
        if self.on_images and self.timeline == ROWS:
            self._share_out(IMAGES, tuple(call._replace(rows_together=1) for call in calls))
        else:
            self._share_out(self._reach(BY_ROWS, reads_data, reads_targets), calls)

    def prepare(self, *calls: Call) -> None:
        """One or two calls that rearrange weights. They run before all else, and the second waits for the first."""
        for phase, call in zip(self._preparations, calls, strict=False):
            phase.append(call)

    def by_sequences(self, *calls: Call) -> None:
        """Each task takes its own sequences through these calls, with no wait."""
        self._share_out(SEQUENCES, calls)

    def apart(self, *calls: Call) -> None:
        """These calls share out something other than rows, so all before them must be done, and all after must wait."""
        self._phases += [[(self._reach(WHOLE), call) for call in calls], []]

    def add_gradient(self, *calls: Call, in_blocks: bool = False, reads_data: bool = False) -> None:
        """These share out weights, in one phase after the backward pass. `in_blocks` is as in `dense.Update`."""
        self._gradient_calls += [(self._reach(IN_BLOCKS if in_blocks else WHOLE, reads_data), call) for call in calls]

    def end_gradients(self) -> None:
        self._phases += [self._gradient_calls, []]
        self.timeline = ROWS
        self.apart(*self.reduction_calls)

    def allows_bfloat16(self, depth: int, units: int) -> bool:
        """For a product of this size. Only training does, so a model predicts the same on every machine."""
        is_wanted = self._workspace.precision == "bfloat16" and self.step.mode == Mode.TRAIN
        return is_wanted and machine.USES_BFLOAT16 and min(depth, units) >= machine.FEWEST_FOR_BFLOAT16

    def phases(self) -> list[list[Call]]:
        phases = [*self._preparations]
        for phase in self._phases:
            calls = []
            for reach, group in groupby(phase, lambda placed: placed[0]):
                own = [call for _, call in group]
                calls += own if reach.timeline == ROWS else [self._on_steps(reach, own)]
            phases.append(calls)
        return phases

    def _reach(self, manner: int, reads_data: bool = False, reads_targets: bool = False) -> Reach:
        if self.timeline == ROWS:
            return Reach(ROWS)
        if reads_targets:
            return Reach(self.timeline, manner, self._workspace.places_in(self.timeline))
        return Reach(self.timeline, manner, self._workspace.layouts[self.timeline].sources if reads_data else 0)

    def _share_out(self, reach: Reach, calls: tuple[Call, ...]) -> None:
        """Calls that split a slice another way must wait for those before them."""
        phase = self._phases[-1]
        if phase and phase[-1][0][:2] != reach[:2]:
            self._phases.append(phase := [])
        phase += [(reach, call) for call in calls]

    def _on_steps(self, reach: Reach, calls: list[Call]) -> Call:
        workspace = self._workspace
        table = workspace.array((len(calls), 2), np.int64)
        table[:] = [workspace.callee(call) for call in calls]
        offsets = workspace.layouts[reach.timeline].offsets
        return Call(on_steps(workspace.real), OnSteps(offsets, reach.order, reach.manner, address(table), len(calls)))
