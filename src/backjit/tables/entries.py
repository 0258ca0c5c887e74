"""An ensemble as a kernel, and its Jacobian from Python."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.compiled.entries import Entries, Memory
from backjit.compiled.kernel import entries_of
from backjit.cpu.calls import Call, Callee, call_from_python
from backjit.cpu.memory import address, as_matrix
from backjit.cpu.planning import ABSENT
from backjit.cpu.simd.vectors import Matrix
from backjit.data.sparse import SparseRows
from backjit.learning import jacobians
from backjit.scaling import SETTLED_ROWS
from backjit.tables import entry_ops
from backjit.tables.encoding import parts
from backjit.tables.entry_ops import BOUND_HIGH, BOUND_LOW, FLOOR, Curves
from backjit.tables.features import Features
from backjit.tables.state import EnsembleState
from backjit.utils.limits import require_memory


class EnsembleEntries(Entries):
    """Its features are fixed. `Ensemble.update` would add ramps for a number that goes beyond training's range."""

    def __init__(self, state: EnsembleState) -> None:
        super().__init__()
        features = state.features
        if features.schema is None:
            raise TypeError("a kernel takes dense columns of numbers, but this model was trained on sparse rows")
        columns = features.schema.columns
        if others := [column.name for column in columns if column.is_used and column.kind != "number"]:
            raise TypeError(f"a kernel takes only numbers, but these columns hold other things: {others!r:.200}")
        self._state = state = state.without_temperature()
        self._nets = [entries_of(learner) for learner in state.learners]
        self.inputs = features.inputs
        self.outputs = state.spec.outputs
        self.targets = self._nets[0].targets
        self.refusals = self._nets[0].refusals
        if state.is_stream and features.rows < SETTLED_ROWS:
            reason = f"its scaling is still learning: give model.update the first {SETTLED_ROWS:,} rows"
            self.refusals = self.refusals._replace(update=reason)
        places = [place for place, column in enumerate(columns) if column.numbers]
        self._curves, self._by_output = _curves_of(self, features, self.outputs, places)

    def forward(self) -> Callee:
        return self._members(entry_ops.forward, [], [net.forward() for net in self._nets])

    def jacobian(self) -> Callee:
        nets = self._nets
        return self._members(entry_ops.jacobian, [net.jacobian() for net in nets], [net.forward() for net in nets])

    def update(self) -> Callee:
        return self._members(entry_ops.update, [net.update() for net in self._nets], [])

    def state(self) -> EnsembleState:
        features = self._state.features
        if features.trend is not None:
            bounds = self._by_output[[BOUND_LOW, BOUND_HIGH]]
            features = replace(
                features, trend=replace(features.trend, bounds=bounds, floors=self._by_output[FLOOR].copy())
            )
        return replace(self._state, features=features, learners=tuple(net.state() for net in self._nets))

    def _members(self, op: Any, callees: list[Callee], forwards: list[Callee]) -> Callee:
        width = self._state.features.width
        arguments = entry_ops.Members(
            curves=self._curves,
            inputs=self.inputs,
            width=width,
            features=address(self.array((width,), np.float64)),
            nets=len(self._nets),
            callees=address(self.constants(callees, np.int64)),
            forwards=address(self.constants(forwards, np.int64)),
            own=address(self.array((self.outputs, width), np.float64)),
            scores=as_matrix(self.array((1, self.outputs), np.float64)),
            in_features=as_matrix(self.array((self.outputs, width), np.float64)),
        )
        return self.callee(Call(op(np.float64), arguments))


def jacobian(state: EnsembleState, X: Any) -> NDArray[np.float64]:
    """NaN stands for the derivative in a column that is no number."""
    features = state.features
    table = state.read(X)
    if isinstance(table, SparseRows):
        sparse = state.mean_of(jacobians.jacobian, features.encode(table, state.dtype))
        return sparse if features.trend is None else sparse * features.trend.sizes[:, None]  # type: ignore[no-any-return]
    schema, encoder = features.parts
    outputs = state.spec.outputs
    rows, count = table.numbers.shape
    require_memory(8 * rows * outputs * (count + features.inputs), f"the Jacobians of {rows:,} rows")
    memory = Memory()
    curves, _ = _curves_of(memory, features, outputs, list(range(count)))
    in_numbers = np.zeros((rows, outputs, count))
    for part in parts(rows, outputs * encoder.width // 32):
        own = table.take(part)
        encoded = features.encode(own, state.dtype)
        numbers, scores, in_features = (
            np.ascontiguousarray(array, np.float64)
            for array in (own.numbers, state.mean_scores(encoded), state.mean_of(jacobians.jacobian, encoded))
        )
        each_output = Matrix(address(in_features), encoder.width)
        arguments = entry_ops.Rows(
            curves, len(numbers), address(numbers), as_matrix(scores), each_output, address(in_numbers[part])
        )
        call_from_python(memory.callee(Call(entry_ops.chain_rows(np.float64), arguments)))
    result = np.zeros((rows, outputs, features.inputs))
    first_numbers = np.cumsum([0, *(column.numbers for column in schema.columns)])
    for place, column in enumerate(schema.columns):
        if column.is_used:
            result[..., place] = in_numbers[..., first_numbers[place]] if column.kind == "number" else np.nan
    return result


def _curves_of(memory: Memory, features: Features, outputs: int, places: list[int]) -> tuple[Curves, NDArray[Any]]:
    """With the array of `Curves.by_output`, which updates change."""
    _, encoder = features.parts

    def table(values: Any) -> Matrix:
        return as_matrix(memory.constants(np.atleast_2d(values), np.float64))

    def indices(values: Any) -> int:
        return address(memory.constants(values, np.int64))

    trend = features.trend
    by_output = np.empty((0, 0))
    of_trend = ABSENT, ABSENT, ABSENT, ABSENT
    if trend is not None:
        rows = [trend.means, trend.sizes, *trend.line_bounds, *trend.bounds, trend.floors]
        by_output = memory.constants(rows, np.float64)
        of_trend = (
            table([trend.centres, *trend.reach]),
            as_matrix(by_output),
            table(trend.slopes),
            table(trend.far_slopes),
        )
    of_numbers = indices(places), table(encoder.numbers), table(encoder.softness)
    of_ramps = indices(encoder.ramp_counts), table(encoder.ramps)
    of_gaps = indices(encoder.gaps), len(encoder.gaps)
    curves = Curves(
        len(places), outputs, *of_numbers, *of_ramps, *of_gaps, table(encoder.emphasis), trend is not None, *of_trend
    )
    return curves, by_output
