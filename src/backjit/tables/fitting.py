"""Finding a table's `Features`: the trend first, then the effects and the encoder for what the trend leaves."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import evenly_spaced
from backjit.data.sampling import order_by_content
from backjit.data.sparse import SparseRows
from backjit.tables import recipe
from backjit.tables.effects import FOLDS, find_effects, standard_targets
from backjit.tables.features import Features, numbers_of
from backjit.tables.intake import Intake
from backjit.tables.schema import Table
from backjit.tables.survey import Flags, Sample, extent_of, find_encoder
from backjit.tables.trend import find_trend, without_strays
from backjit.utils.communicator import Communicator

MANY_CATEGORIES = 16
"""A column of more has effects, and flags for its commoner categories alone."""
RAREST_FLAG = 1 / 1000


def find_features(intake: Intake, scaling: str | None, bins: int | None, robust: bool, comm: Communicator) -> Features:
    """With a `robust` loss, stray targets must not set the trend or the unit."""
    features, rows, _, data = intake
    numbers = numbers_of(rows)
    total = comm.total(len(data))
    order = _order_of(intake)
    places = order[evenly_spaced(len(data), -(-recipe.sample_size(numbers.shape[1]) * len(data) // total))]

    def sample_of(values: NDArray[Any]) -> NDArray[np.float64]:
        return np.concatenate(comm.gather(values[places]), dtype=np.float64)

    weights = sample_of(_weights_of(intake))
    weights /= weights.max()
    extent = extent_of(numbers, comm)
    features = replace(features, rows=total)
    if data.spec.task == "regression" and data.spec.link == "identity":
        targets = without_strays(sample_of(data.targets)) if robust else sample_of(data.targets)
        ranges = np.nan_to_num(extent.ends), extent_of(data.targets, comm, "y").ends
        features = replace(features, trend=find_trend(sample_of(numbers), targets, weights, *ranges))
    if isinstance(rows, Table):
        targets = _standard_targets(intake, features, comm)
        flags, scores = _survey_categories(intake, targets, order, comm)
        sample = Sample(sample_of(numbers), sample_of(scores), without_strays(sample_of(targets)), weights)
        cuts = bins != 0
        bins = recipe.bins_for(total, numbers.shape[1]) if bins is None else min(bins, total)
        features = replace(features, encoder=find_encoder(sample, extent, flags, scaling, bins, cuts))
    return comm.gather(features)[0]  # different processors may round differently


def encode_for_training(intake: Intake, features: Features, dtype: np.dtype[Any], comm: Communicator) -> Any:
    """Each row has the effects that the other rows give its categories."""
    rows = intake.rows
    encoder = features.encoder
    if isinstance(rows, SparseRows) or encoder is None or encoder.dense_width == encoder.first_effect:
        return features.encode(rows, dtype)
    find = _effects_finder(intake, _standard_targets(intake, features, comm), _order_of(intake), comm)
    found = []
    for codes, known in zip(rows.codes.T, encoder.effects, strict=True):
        if known.shape[1]:
            own = find(codes, len(known) - 1)[1]
            found.append(own if own.shape[1] == known.shape[1] else known[codes])  # an update may have added a class
    return encoder.encode(rows, dtype, np.hstack(found))


def _order_of(intake: Intake) -> NDArray[np.int64]:
    rows = intake.rows
    targets = intake.data.targets.reshape(len(intake.y), -1)
    tables = [rows.numbers, rows.codes] if isinstance(rows, Table) else []
    return order_by_content([*tables, targets, _weights_of(intake)[:, None]])


def _weights_of(intake: Intake) -> NDArray[np.float64]:
    return np.ones(len(intake.y)) if intake.data.row_weights is None else intake.data.row_weights


def _standard_targets(intake: Intake, features: Features, comm: Communicator) -> NDArray[np.float64]:
    data = intake.data
    return standard_targets(replace(data, targets=features.targets(intake.rows, data.targets)), comm)


def _effects_finder(intake: Intake, targets: NDArray[np.float64], order: NDArray[np.int64], comm: Communicator) -> Any:
    folds = np.empty_like(order)
    folds[order] = np.random.default_rng(0).integers(FOLDS, size=len(order))
    weights = _weights_of(intake)
    weights = weights / comm.mean(weights.mean(), len(weights))
    return partial(find_effects, targets=targets, weights=weights, folds=folds, comm=comm)


def _survey_categories(
    intake: Intake, targets: NDArray[np.float64], order: NDArray[np.int64], comm: Communicator
) -> tuple[Flags, NDArray[np.float64]]:
    """Also each cell's score, as `Sample` has it."""
    schema = intake.features.schema
    assert schema is not None
    assert isinstance(intake.rows, Table)
    find = _effects_finder(intake, targets, order, comm)
    least = max(2, RAREST_FLAG * comm.total(len(order)))
    counts = []
    effects = []
    scores = np.empty(intake.rows.codes.shape)
    for place, (column, codes) in enumerate(zip(schema.categorical, intake.rows.codes.T, strict=True)):
        categories = len(column.categories)
        by_category, by_row = find(codes, categories)
        if categories > MANY_CATEGORIES:
            sizes = comm.total(np.bincount(codes[codes >= 0], minlength=categories))
            counts.append(int(np.count_nonzero(sizes >= least)))
            effects.append(by_category)
        else:
            counts.append(categories)
            effects.append(by_category[:, :0])
            by_row = by_category[codes]
        scores[:, place] = by_row[:, by_category.std(axis=0).argmax()]
    return Flags(tuple(counts), tuple(effects), sum(len(column.words) for column in schema.columns)), scores
