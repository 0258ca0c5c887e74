"""Online learning: one pass over each chunk as it comes.

The functions here change a draft, as `Versions.change` gives it, so they never have to undo anything.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.kernels.shuffle import shuffled
from backjit.data.dataset import Dataset, make_dataset, naming_bad_values
from backjit.data.sequences import Sequences
from backjit.data.sparse import SparseRows
from backjit.learning.divergence import AT_THE_END, ON_THE_WAY, DivergenceCheck
from backjit.learning.fast_predict import MOST_ROWS
from backjit.learning.fast_update import FastUpdate
from backjit.learning.learner import Learner, StreamLimits

LARGE_CHUNK = 4096
"""After more rows than this, buffers are freed: making them again is nothing beside the work."""


class Learned(NamedTuple):
    learner: Learner  # the draft, or a larger one if the chunk had a new class
    loss: float | None  # the rows' mean, or None if none of them has any weight
    suits_fast_update: bool = False


def update(draft: Learner, before: Learner, X: Any, y: Any, sample_weight: Any) -> Learner:
    if draft.fast_update is not None and draft.limits is not None and sample_weight is None:
        if draft.fast_update(X, y, draft.limits):
            return draft
        draft.copy_from(before)
    learned = learn_chunk(draft, before, X, y, sample_weight)
    if learned.suits_fast_update and learned.learner.fast_update is None:
        learned.learner.fast_update = FastUpdate(learned.learner).learn
    return learned.learner


def learn_chunk(draft: Learner, before: Learner, X: Any, y: Any, sample_weight: Any, shuffle: bool = False) -> Learned:
    """The way that checks everything, and explains what is wrong."""
    dtype = draft.setup.dtype
    batching = draft.metadata.batching
    spec = draft.spec if draft.spec.classes is None else draft.spec.with_classes_of
    data = make_dataset(draft.inputs.read(X), y, spec, dtype, sample_weight, may_be_empty=True)
    data = draft.metadata.weighting.apply(data, dtype)
    if not len(data):
        return Learned(draft, None)
    _require_room(draft, len(data))
    if shuffle and batching.steps(len(data)) > 1:
        data = replace(data, kept=data.rows_at(shuffled(len(data), batching.seed, draft.engine.steps, 1)[0]))
    limits = draft.limits or StreamLimits(max(1.0, draft.engine.largest()), 1.0, 0.0, 0.0)
    if data.spec is not draft.spec:
        before = draft.with_classes(data.spec)
        draft = before.copy()
    if isinstance(data.inputs, SparseRows) and draft.traits.takes_sparse_rows:
        draft.changed_columns = data.inputs.columns.astype(np.int64)
    scaler = draft.metadata.scaler
    if scaler is not None and not scaler.is_settled:
        for piece in draft.inputs.pieces(data):
            scaler.absorb(piece)
    data = draft.prepare(data)
    loss = _learn_within(limits, draft, data, make_start=partial(draft.with_weights_of, before))
    draft.metadata.converged = False
    if len(data) > LARGE_CHUNK:
        draft.engine.free_buffers()
    has_plain_targets = data.labelled or (data.spec.task, data.spec.link) == ("regression", "identity")
    is_small_and_dense = len(data) <= MOST_ROWS and not isinstance(data.inputs, SparseRows | Sequences)
    return Learned(draft, loss, has_plain_targets and is_small_and_dense)


def _require_room(learner: Learner, rows: int) -> None:
    traits = learner.traits
    if traits.line_search:
        raise ValueError("LBFGS needs all the rows at once, so it cannot update: train with Adam or SGD")
    if learner.engine.steps + learner.metadata.batching.steps(rows) > traits.last_step:
        raise ValueError(
            f"the schedule brings the rate to 0 after step {traits.last_step}, so update would learn nothing: "
            "give it a final rate above 0, or more steps"
        )


def _learn_within(limits: StreamLimits, learner: Learner, data: Dataset, make_start: Callable[[], Learner]) -> float:
    """A chunk's own loss can hide a blow-up, since one huge step fits one row. So the weights' size is bounded too."""
    engine = learner.engine
    dtype = learner.setup.dtype
    totals = np.zeros((1, learner.traits.totals))
    untrained_loss = max(limits.untrained_loss, learner.baseline_loss(data))
    check = DivergenceCheck(learner, data, untrained_loss, make_start)
    with naming_bad_values(data, dtype):
        for piece in learner.inputs.pieces(data):
            order = piece.rows_at(np.arange(len(piece), dtype=np.int64))
            for _ in learner.learn(piece, order[None], totals):
                pass
        loss = float(totals[0, -1]) / len(data)
        check.check_end([loss], lambda _: "this update")
    if not limits.most_loss:  # only the stream's start counts as untrained, or the limits would rise with a blow-up
        untrained_loss = check.floor
    most_size = float(np.finfo(dtype).max)
    if learner.traits.has_loss:  # sound weights grow by less than 1 a step
        most_size = min(most_size, ON_THE_WAY * max(limits.start_size, math.sqrt(untrained_loss)) + engine.steps)
        size = engine.largest(learner.changed_columns)
        if not size <= most_size:
            check.blame_rate("this update", f"a weight reached {size:.3g}")
    if not math.isfinite(engine.largest(learner.changed_columns, whole_state=True)):
        raise ValueError(f"X or y holds numbers so large that the optimiser's sums overflow {dtype}")
    learner.limits = StreamLimits(limits.start_size, untrained_loss, AT_THE_END * untrained_loss, most_size)
    return loss
