"""Cutting a job into slices: batches, or as much of one as the buffers hold. Long sequences are cut into pieces too."""

from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset
from backjit.data.sequences import Sequences
from backjit.graph.network import SequenceNetwork
from backjit.graph.step import Mode

START, ROWS, BATCH_ROWS, STEP, OPENS, CLOSES, ROWS_BEFORE, STEPS_DONE = range(8)
"""The columns of a table of slices, which go on in the next two lines."""
TARGETS = 8
"""What the batch's loss is a mean over: its rows, or its steps. It is 0 for a piece that has no loss."""
PIECE_START, PIECE_STEPS, CONTINUES, SLICE_FIELDS = range(9, 13)
"""The steps that `timelines.piece_of` takes, and whether the state is carried on from the slice before."""

WHOLE = 1 << 40
"""The steps in the one piece of a sequence that is not cut."""
MOST_SEQUENCES = 256
FEWEST_SEQUENCES = 16
SLICE_NUMBERS = 1 << 24
"""A slice has fewer sequences where its buffers would hold more numbers than this."""
PREDICTED_STEPS = 1 << 13
"""A prediction goes in pieces of about this many steps in all, where the net can carry its state."""


def slice_table(epochs: int, rows: int, batch_size: int, slice_rows: int, steps_done: int = 0) -> NDArray[np.int64]:
    """A row for each slice."""
    if epochs == 1 and rows <= min(batch_size, slice_rows):  # spare a stream the rest
        return np.array([[0, rows, rows, 0, 1, 1, 0, steps_done, rows, 0, WHOLE, 0]], np.int64)
    batch_starts = np.arange(0, rows, batch_size, dtype=np.int64)
    starts = (batch_starts[:, None] + np.arange(0, min(rows, batch_size), slice_rows)).ravel()
    starts = starts[starts < rows]
    batch = starts // batch_size
    before = starts - batch_starts[batch]
    batch_rows = np.minimum(batch_size, rows - batch_starts[batch])
    counts = np.minimum(slice_rows, batch_rows - before)
    epoch = np.arange(epochs)[:, None]
    table = np.zeros((epochs, len(starts), SLICE_FIELDS), np.int64)
    table[..., START] = epoch * rows + starts
    table[..., ROWS] = counts
    table[..., BATCH_ROWS] = table[..., TARGETS] = batch_rows
    table[..., STEP] = epoch * len(batch_starts) + batch
    table[..., OPENS] = before == 0
    table[..., CLOSES] = before + counts == batch_rows
    table[..., ROWS_BEFORE] = before
    table[..., STEPS_DONE] = steps_done + table[..., STEP]
    table[..., PIECE_STEPS] = WHOLE
    return table.reshape(-1, SLICE_FIELDS)


class Cut(NamedTuple):
    """A table of slices, and the most sequences and steps that any of them has."""

    table: NDArray[np.int64]
    rows: int
    steps: int


def cut_sequences(
    network: SequenceNetwork,
    mode: Mode,
    lengths: NDArray[np.int64],
    targets: NDArray[np.int64] | None,
    batch_size: int,
    steps_done: int = 0,
) -> Cut:
    """`lengths` is (epochs, places), and so is `targets`, if each step has one. No device or thread count has a say."""
    rows = min(batch_size, lengths.shape[1])
    is_whole_batch = network.needs_whole_batch and mode != Mode.PREDICT
    if not is_whole_batch:
        rows = min(rows, MOST_SEQUENCES)
    if mode == Mode.PREDICT and network.graph.state_blocker is None:
        piece_steps = max(1, PREDICTED_STEPS // rows)
    else:
        piece_steps = network.truncate or WHOLE
    in_a_piece = np.minimum(lengths[0], piece_steps)
    if not is_whole_batch and rows * int(in_a_piece.max()) * network.graph.step_numbers > SLICE_NUMBERS:
        worst = np.sort(in_a_piece)[::-1][:rows].cumsum()
        allowed = max(SLICE_NUMBERS // network.graph.step_numbers, 2 * worst[0])
        rows = min(rows, max(FEWEST_SEQUENCES, int(worst.searchsorted(allowed, "right"))))
    table = slice_table(*lengths.shape, batch_size, rows, steps_done)  # type: ignore[call-arg]
    return into_pieces(table, lengths.ravel(), None if targets is None else targets.ravel(), piece_steps)


def cut_rows(
    network: SequenceNetwork, mode: Mode, data: Dataset, orders: NDArray[np.int64], batch_size: int, steps_done: int = 0
) -> Cut:
    """For epochs that take a dataset's rows in these orders."""
    X = cast(Sequences, data.inputs)
    targets = None if X.outputs is None else X.outputs[orders]
    return cut_sequences(network, mode, X.lengths[orders], targets, batch_size, steps_done)


def cut_for_stream(lengths: NDArray[np.int64], continues: bool) -> Cut:
    """One slice has all the rows, so that each keeps its place in the state."""
    rows = len(lengths)
    cut = into_pieces(slice_table(1, rows, rows, rows), lengths, lengths, max(1, PREDICTED_STEPS // rows))
    cut.table[0, CONTINUES] = continues
    return cut


def into_pieces(
    table: NDArray[np.int64], lengths: NDArray[np.int64], targets: NDArray[np.int64] | None, piece_steps: int
) -> Cut:
    """Each slice once for each piece of its longest sequence.

    Where a sequence has one target, at its end, pieces are counted from there. So the last is whole, and has the loss.
    """
    starts = table[:, START]
    most_steps = int(np.add.reduceat(np.minimum(lengths, piece_steps), starts).max())
    if targets is not None:
        table[:, TARGETS] = np.add.reduceat(targets, starts[table[:, OPENS] == 1])[table[:, STEP]]
    if lengths.max() > piece_steps:
        counts = np.maximum(1, -(-np.maximum.reduceat(lengths, starts) // piece_steps))
        table = table.repeat(counts, axis=0)
        from_end = np.arange(len(table)) - counts.cumsum().repeat(counts)
        piece = from_end + counts.repeat(counts)
        table[:, PIECE_START] = (from_end if targets is None else piece) * piece_steps
        table[:, PIECE_STEPS] = piece_steps
        table[:, CONTINUES] = piece > 0
        table[piece > 0, OPENS] = 0
        table[from_end < -1, CLOSES] = 0
        if targets is None:
            table[from_end < -1, TARGETS] = 0
    return Cut(table, int(table[:, ROWS].max()), max(1, most_steps))
