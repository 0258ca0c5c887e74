"""The filters' gradient is summed in blocks of a batch's images, which are then added in order.

Blocks follow from the batch's shape alone, so neither threads nor slices change a sum.
"""

from typing import Any, NamedTuple

from backjit.cpu.calls import Task
from backjit.cpu.jit import helper
from backjit.cpu.machine import MOST_BLOCKS
from backjit.cpu.simd.vectors import Matrix, load
from backjit.cpu.sizes import parts


class Blocks(NamedTuple):
    sums: Matrix  # a row for each block
    fewest_images: int  # in a block, but for a small batch, which still has two


class Work(NamedTuple):
    """A block's images in this slice. Where there are more tasks than blocks, each takes one cut of the weights."""

    block: int
    first: int
    stop: int
    opens: bool  # whether they are its first
    cut: int
    cuts: int


@helper
def block_count(fewest_images: int, batch_rows: int) -> int:
    """A power of two, which threads share evenly."""
    count = min(2, batch_rows)
    while 2 * count <= min(MOST_BLOCKS, batch_rows // fewest_images):
        count *= 2
    return count


@helper
def _blocks_in_slice(blocks: Blocks, task: Task) -> tuple[int, int, int]:
    """The batch's blocks, the first that this slice has images of, and how many it has images of."""
    own = task.slice
    count = block_count(blocks.fewest_images, own.batch_rows)
    first = own.rows_before * count // own.batch_rows
    return count, first, (own.rows_before + own.rows - 1) * count // own.batch_rows + 1 - first


@helper
def own_items(blocks: Blocks, task: Task) -> range:
    present = _blocks_in_slice(blocks, task)[2]
    items = present * parts(task.shares, present)
    return range(items * task.share // task.shares, items * (task.share + 1) // task.shares)


@helper
def work_of(blocks: Blocks, task: Task, item: int) -> Work:
    own = task.slice
    count, first_block, present = _blocks_in_slice(blocks, task)
    cuts = parts(task.shares, present)
    block = first_block + item // cuts
    first = parts(block * own.batch_rows, count) - own.rows_before
    stop = parts((block + 1) * own.batch_rows, count) - own.rows_before
    return Work(block, max(0, first), min(own.rows, stop), first >= 0, item % cuts, cuts)


@helper
def total_at(blocks: Blocks, count: int, place: int) -> Any:
    total = load(blocks.sums, 0, place)
    for block in range(1, count):
        total += load(blocks.sums, block, place)
    return total
