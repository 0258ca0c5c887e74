"""What the persistent kernel and the tiled products share for a dense layer: its products' shapes and epilogues.

A layer's weights are (inputs + 1, units) with the biases last, and each buffer of values has a 1 after its last
column, so a bias is one more weight. As on the CPU, forward leaves the activation's slopes in the buffer of deltas,
and backward multiplies them in place.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from backjit.cuda.jit import helper
from backjit.cuda.primitives import lift
from backjit.graph import slices

FORWARD, BACKWARD, UPDATE = range(3)
LAYER_FIELDS = 10


class Addresses(NamedTuple):
    """A row of a plan's table. Places count elements, in the weights or in the buffers."""

    inputs: int
    units: int
    weights: int
    weight_pitch: int
    values: int  # of its inputs, and `earlier_deltas` has the same pitch
    earlier_deltas: int
    input_pitch: int
    outputs: int
    deltas: int
    output_pitch: int


class Slice(NamedTuple):
    """A row of a table of `graph.slices`."""

    start: int
    rows: int
    batch_rows: int
    step: int
    opens: int
    closes: int
    rows_before: int  # in its batch
    steps_done: int  # in all of training
    targets: int
    piece_start: int
    piece_steps: int
    continues: int


class Product(NamedTuple):
    """(rows, depth) @ (depth, columns). Each side is a place, and its steps down and across."""

    rows: int
    columns: int
    depth: int
    left: tuple[int, int, int]
    right: tuple[int, int, int]


@helper
def addresses_at(table: Any, number: int) -> Addresses:
    at = number * LAYER_FIELDS
    first = table[at], table[at + 1], table[at + 2], table[at + 3], table[at + 4]
    return Addresses(*(first + (table[at + 5], table[at + 6], table[at + 7], table[at + 8], table[at + 9])))  # noqa: RUF005


@helper
def slice_at(table: Any, number: int) -> Slice:
    at = number * slices.SLICE_FIELDS
    return Slice(
        table[at + slices.START],
        table[at + slices.ROWS],
        table[at + slices.BATCH_ROWS],
        table[at + slices.STEP],
        table[at + slices.OPENS],
        table[at + slices.CLOSES],
        table[at + slices.ROWS_BEFORE],
        table[at + slices.STEPS_DONE],
        table[at + slices.TARGETS],
        table[at + slices.PIECE_START],
        table[at + slices.PIECE_STEPS],
        table[at + slices.CONTINUES],
    )


@helper
def product_of(kind: int, layer: Addresses, rows: int) -> Product:
    """The left side lies in the buffers. The right lies in the weights, or for UPDATE in the buffers too."""
    if kind == FORWARD:
        return Product(
            rows,
            layer.units,
            layer.inputs + 1,
            (layer.values, layer.input_pitch, 1),
            (layer.weights, layer.weight_pitch, 1),
        )
    if kind == BACKWARD:
        return Product(
            rows,
            layer.inputs,
            layer.units,
            (layer.deltas, layer.output_pitch, 1),
            (layer.weights, 1, layer.weight_pitch),
        )
    return Product(
        layer.inputs + 1, layer.units, rows, (layer.values, 1, layer.input_pitch), (layer.deltas, layer.output_pitch, 1)
    )


@helper
def put_value(buffers: Any, start: int, pitch: int, width: int, row: int, column: int, value: Any) -> None:
    buffers[start + row * pitch + column] = value
    if column == 0:
        buffers[start + row * pitch + width] = 1


def activator(formulas: tuple[Callable[..., Any], ...]) -> Any:
    """`activate(number, z)` runs the formula of that number."""
    first = lift(formulas[0], 2)
    rest = activator(formulas[1:]) if formulas[1:] else None
    if rest is None:
        return helper(lambda number, z: first(z))
    return helper(lambda number, z: first(z) if number == 0 else rest(number - 1, z))


@helper
def finish_forward(buffers: Any, layer: Addresses, row: int, unit: int, value_and_slope: Any) -> None:
    put_value(buffers, layer.outputs, layer.output_pitch, layer.units, row, unit, value_and_slope[0])
    buffers[layer.deltas + row * layer.output_pitch + unit] = value_and_slope[1]


@helper
def finish_backward(buffers: Any, layer: Addresses, row: int, column: int, total: Any) -> None:
    buffers[layer.earlier_deltas + row * layer.input_pitch + column] *= total
