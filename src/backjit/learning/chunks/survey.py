"""What must be known of all the chunks before training starts. A pass is made only for what the call needs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.chunks import Chunks, in_chunk
from backjit.data.dataset import Dataset, of_rows, targets_as_array
from backjit.data.folds import Fold
from backjit.data.labels import as_labels, find_classes
from backjit.data.sparse import Rows, SparseRows
from backjit.data.targets import TargetSpec
from backjit.data.weighting import Weighting, find_weighting
from backjit.errors import TooFewClassesError
from backjit.learning.chunks.feed import Feed
from backjit.learning.chunks.held_rows import HeldRows
from backjit.learning.metadata import Batching
from backjit.learning.options import TrainingOptions
from backjit.learning.prepared_data import PreparedData, own_validation_rows
from backjit.scaling import Scaler
from backjit.utils.communicator import Communicator

SpecFinder = Callable[[NDArray[Any]], TargetSpec]


def prepare_chunks(
    spec: TargetSpec | SpecFinder,
    options: TrainingOptions,
    read: Callable[[Any], Rows],
    batching: Batching,
    comm: Communicator,
    scaler: Scaler | None,
    weighting: Weighting | None = None,
) -> tuple[PreparedData, Feed]:
    """As `prepare_data`, with the first chunk for the training rows. A scaler that is given learns from all of them."""
    chunks = options.chunks
    assert chunks is not None
    _refuse_what_needs_all_rows(options, batching, comm)
    dtype = np.dtype(options.dtype)
    spec = spec if isinstance(spec, TargetSpec) else _find_spec(chunks, read, spec)
    fold = options.validation if isinstance(options.validation, Fold) else None
    feed = Feed(chunks, read, spec, dtype, batching, isinstance(read(chunks.first.X), SparseRows), fold)
    with in_chunk(0):
        first = feed.dataset(chunks.first)
    if weighting is not None:
        feed.weighting = weighting
    elif options.class_weight is not None or first.row_weights is not None:
        feed.weighting = _find_weighting(feed, options.class_weight)

    held = HeldRows(fold.share if fold else 0)
    if scaler is not None:
        scaler.absorb_chunks(feed.epoch(held))
    elif fold is not None:
        for _ in feed.epoch(held):
            pass
    as_given = [first]
    validation = None
    if options.validation is not None:
        arrays = held.as_given() if fold else options.validation
        as_given.append(own_validation_rows(replace(options, validation=arrays), first, read))
        validation = feed.weighting.centred_on(as_given[-1]).apply(as_given[-1], dtype)
    return PreparedData(replace(first, row_weights=None, kept=None), validation, feed.weighting, as_given), feed


def _refuse_what_needs_all_rows(options: TrainingOptions, batching: Batching, comm: Communicator) -> None:
    if options.sample_weight is not None:
        raise ValueError("X yields chunks, so their weights come with them: yield (X, y, sample_weight)")
    if options.rows is not None:
        raise ValueError("X yields chunks, so rows cannot pick among them: leave the rows out of the chunks")
    if batching.batch_size is None:
        raise ValueError("X yields chunks, but LBFGS and batch_size='full' need all the rows at once")
    if comm.size > 1:
        raise ValueError("X yields chunks, but comm needs each rank's rows at once: pass a memory-mapped array")


def _find_spec(chunks: Chunks, read: Callable[[Any], Rows], find: SpecFinder) -> TargetSpec:
    """The first chunk is enough if it has a class for every output."""
    try:
        return find(targets_as_array(read(chunks.first.X), chunks.first.y))
    except TooFewClassesError:
        pass
    classes: list[NDArray[Any]] = []
    for number, chunk in enumerate(chunks):
        with in_chunk(number):
            labels = as_labels("y", targets_as_array(read(chunk.X), chunk.y))
            classes = [find_classes(np.concatenate([*classes, labels]))] if len(labels) else classes
    return find(classes[0])


def _find_weighting(feed: Feed, class_weight: Any) -> Weighting:
    """Each class stands as one row, which has the weight of all its own."""
    totals = np.zeros(1 if feed.spec.classes is None else len(feed.spec.classes))
    counts = np.zeros_like(totals)
    for _, data in feed.epoch():
        if class_weight is not None and not data.labelled:
            raise ValueError("class_weight needs one label for each row: use sample_weight instead")
        groups = of_rows(data.targets, data.kept_targets) if data.labelled else np.zeros(data.target_count, int)
        totals += np.bincount(groups, of_rows(data.row_weights, data.kept_targets), len(totals))
        counts += np.bincount(groups, minlength=len(totals))
    if not counts.any():
        raise ValueError("sample_weight is zero for all rows, which leaves nothing to learn from")
    classes = Dataset(feed.spec, totals[:, None], np.arange(len(totals), dtype=np.int32), totals)
    weighting = find_weighting(classes, class_weight)
    factors = np.ones_like(totals) if feed.spec.classes is None else weighting.of_classes(feed.spec.classes)
    return replace(weighting, mean=float(factors @ totals / counts[factors > 0].sum()))
