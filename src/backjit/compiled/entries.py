"""What a kind of model must offer to become a kernel, and what all kinds share in laying out their entries."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.calls import Call, Callee, words
from backjit.cpu.entries import pools
from backjit.cpu.entries.requests import InlinedEntry
from backjit.cpu.entries.rows import Classes, Reader, Settling
from backjit.cpu.kernels.scans import absorber
from backjit.cpu.memory import ALIGNMENT, address, allocate, as_matrix, pitch_for
from backjit.cpu.simd.vectors import Matrix
from backjit.learning.learner import Learner
from backjit.scaling import SETTLED_ROWS


class Refusals(NamedTuple):
    """Why a kernel lacks a method, or "" if it has it."""

    jacobian: str = ""
    update: str = ""
    reset: str = "only a recurrent net has a state to reset"


class Memory:
    """It keeps alive all that entries point into."""

    def __init__(self) -> None:
        self.kept: list[object] = []

    def array(self, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        self.kept.append(array := allocate(shape, dtype))
        return array

    def constants(self, values: Any, dtype: Any) -> NDArray[Any]:
        array = self.array(np.shape(values), dtype)
        array[...] = values
        return array

    def callee(self, call: Call) -> Callee:
        return Callee(call.op.address, address(self.constants(words(call.arguments), np.int64)))


class Entries(Memory, ABC):
    """Each call of `forward` or `jacobian` lays out one more entry, with buffers of its own."""

    inputs: int
    outputs: int
    targets: int
    """The numbers in a target: 1 for a label."""
    refusals = Refusals()
    inlined_update: InlinedEntry | None = None

    @abstractmethod
    def forward(self) -> Callee: ...

    @abstractmethod
    def jacobian(self) -> Callee: ...

    @abstractmethod
    def update(self) -> Callee: ...

    @abstractmethod
    def state(self) -> Any:
        """A model's state of its own, with all that has been learned."""

    def pool(self, copies: Sequence[Callee]) -> Callee:
        table = self.constants([(*copy, 0) for copy in (*copies, Callee(0, 0))], np.int64)
        locks = self.array((len(copies), ALIGNMENT), np.uint8)
        return self.callee(Call(pools.share(np.float64), pools.Pool(address(table), len(copies), address(locks))))


class LearnerEntries(Entries):
    """Those of one learner, which is on the CPU and is theirs alone."""

    def __init__(self, learner: Learner) -> None:
        super().__init__()
        self.learner = learner
        self.dtype = learner.setup.dtype
        self.real = self.dtype.type
        self.inputs = learner.inputs.width
        self.outputs = learner.spec.outputs
        self.takes_label = learner.spec.task == "classification"
        self.targets = 1 if self.takes_label else self.outputs
        scaler = learner.metadata.scaler
        self._rows_to_settle = 0 if scaler is None or learner.metadata.sparse else max(0, SETTLED_ROWS - scaler.rows)
        self._rows_left = self.constants([self._rows_to_settle], np.int64)

    def state(self) -> Learner:
        learner = self.learner.copy()
        if learner.metadata.scaler is not None:
            learner.metadata.scaler.rows += self._rows_to_settle - int(self._rows_left[0])
        return learner

    def reader(self, row: Matrix | None = None) -> Reader:
        row = row or as_matrix(self.array((1, pitch_for(self.inputs, self.dtype)), self.dtype))
        return Reader(row, self.inputs, address(self.learner.setup.scaling))

    def settling(self) -> Settling:
        absorb = 0
        if self._rows_to_settle and (scaler := self.learner.metadata.scaler):
            absorb = ctypes.cast(absorber(np.float64, np.float64, scaler.centred), ctypes.c_void_p).value or 0
        return Settling(address(self._rows_left), absorb, address(self.array((self.inputs + 1,), np.float64)))

    def classes(self) -> Classes:
        """Labels that are not numbers go by their places among the classes."""
        classes = self.learner.spec.classes
        if classes is None or not self.takes_label:
            return Classes(0, 0)
        weighting = self.learner.metadata.weighting
        labels = classes if classes.dtype.kind in "biuf" else np.arange(len(classes))
        weights = (weighting.of_classes(classes) / weighting.mean).astype(self.dtype)
        order = labels.argsort()
        return Classes(address(self.constants([labels[order], weights[order], order], np.float64)), len(classes))
