"""The vector unit that kernels are compiled for, and the tuning numbers that follow from it."""

import os
from dataclasses import dataclass

import numpy as np
from llvmlite import binding
from numba import config
from numba.core.codegen import get_host_cpu_features
from numpy.typing import DTypeLike

CACHE_LINE = 64
IS_ARM = binding.get_process_triple().startswith(("aarch64", "arm64"))
"""Of this process. The machine may be another, which emulates it."""
FEATURES: str = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
MOST_THREADS: int = config.NUMBA_NUM_THREADS


@dataclass(frozen=True)
class VectorUnit:
    """A tile's sums, one row of its right operand and one broadcast must fit in the registers together."""

    name: str
    vector_bytes: int
    tile_rows: int
    tile_vectors: int
    strip_vectors: int  # a strip's sums. A block of its right operand, STRIP_DEPTH rows, must fit in the L1 cache.


VECTOR_UNITS = {
    unit.name: unit
    for unit in (
        VectorUnit("avx512", vector_bytes=64, tile_rows=8, tile_vectors=3, strip_vectors=8),
        VectorUnit("avx2", vector_bytes=32, tile_rows=4, tile_vectors=3, strip_vectors=12),
        # With no FMA, products need registers too.
        VectorUnit("sse2", vector_bytes=16, tile_rows=4, tile_vectors=2, strip_vectors=12),
        # Arm's cores multiply more often than they load, so strips would gain nothing.
        VectorUnit("neon", vector_bytes=16, tile_rows=8, tile_vectors=3, strip_vectors=0),
    )
}


def _detect() -> str:
    features = FEATURES.split(",")
    return "neon" if IS_ARM else "avx512" if "+avx512f" in features else "avx2" if "+avx2" in features else "sse2"


# LLVM builds any shape out of the instructions that it has, so the tests can run every unit's shapes anywhere.
UNIT = VECTOR_UNITS[os.environ.get("BACKJIT_VECTOR_UNIT") or _detect()]
TILE_ROWS = UNIT.tile_rows
TILE_VECTORS = UNIT.tile_vectors
STRIP_VECTORS = UNIT.strip_vectors

STRIP_DEPTH = 64
"""One word holds a bit for each of these numbers."""

STRIP_DENSITY = 0.68
BLOCK_COST = 20
"""n strips beat tiles where the share of their numbers that are not zero is below STRIP_DENSITY − BLOCK_COST / n."""

NARROWEST_STRIP = 7
MOST_STRIPS = 256
"""Fewer vectors cannot hide latency, and the sums of more rows would leave the L2 cache."""

STRIP_WEIGHTS = 1 << 14
"""A layer of fewer weights would not repay compiling the strips."""

HAS_BFLOAT16 = UNIT.name == "avx512" and "+avx512bf16" in FEATURES.split(",")
USES_BFLOAT16 = HAS_BFLOAT16
"""Whether `precision="bfloat16"` multiplies in it. The tests set this anywhere, and the instruction is emulated."""

FEWEST_FOR_BFLOAT16 = 32
"""A layer with fewer inputs or units than this would not repay the rounding."""

ROW_CHAINS = 4
"""The partial sums that hide a multiply-add's latency, where there is only one row. It is a power of two."""

DOTS_AT_ONCE = 6
"""The most neurons that are scored in one pass over a row."""

LONGEST_IN_REGISTERS = 30
"""A formula of more instructions finishes its tile from the stack. In registers, it makes the product's loop spill."""
TASK_ROWS = 256
"""The most rows in one task: enough to pay for streaming the weights, few enough to stay in the L2 cache."""
SLICE_ROWS = 512
"""A larger batch goes through in slices of this many rows, or of more where there are many threads."""
SLICE_BYTES = 64 << 20
"""Slices are shorter where their buffers would pass this size, down to one tile of rows for each thread."""
BLOCK_INPUTS = 512
"""A gradient is taken for this many of a layer's inputs at a time, so that they stay in the L2 cache."""
IMAGE_TASK_ROWS = 16
"""The most images in one task, so that what forward leaves is still near when backward wants it."""

MOST_IMAGE_TASKS = 64
"""A very long slice has longer tasks, since under batch norm each adds up the sums of all its images."""

BAND_PIXELS = 64
"""A convolution copies the patches of this many pixels at a time. It may be at most STRIP_DEPTH."""
GROUP_SQUARES = 32
"""Winograd's products take about this many squares of outputs at a time, so that they stay in the L2 cache."""
TRANSFORM_COST = 250
"""Taking a vector of channels of one square to its points, or back, costs as much as this many vector multiplies."""

FEWEST_FILTERS_TO_SKIP = 12
"""With fewer, a pixel has too few deltas left after pooling to pay for starting a strip."""

MOST_BLOCKS = 16
BLOCK_PIXELS = 4096
"""A filter's gradient is summed in at most so many blocks of a batch's images, each of about so many pixels or more."""

FEWEST_BLOCK_INPUTS = 200
"""A Boltzmann machine's inputs are cut into as many blocks, at most, and each has at least so many."""

SEQUENCE_GROUP = 64
"""The most sequences that a task takes through their steps together."""
STEP_BLOCK = 128
"""Ops that act on each step are given this many at a time, so that they stay in the L2 cache."""

PREFETCH_ROWS = 12
"""How far ahead a walk down a column asks for rows."""
PREFETCH_BYTES = 2048
"""How far ahead a walk through shuffled data asks for rows."""


def lanes_of(dtype: DTypeLike) -> int:
    """How many numbers one vector holds."""
    return UNIT.vector_bytes // np.dtype(dtype).itemsize


PREFETCH_BURST = 768
"""The bytes of the next batch that are asked for between two tiles."""
PERCEPTRON_SLICE_BYTES = 96 << 10
"""A perceptron gathers this much of the data at a time: enough to pay for the phases, and at home in the L2 cache."""
SPARSE_ROWS_AHEAD = 4
"""How far ahead a walk through shuffled sparse rows asks for their entries."""
