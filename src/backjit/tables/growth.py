"""Features that grow, so that `update` and `resume` learn from values and categories that the first rows lacked.

A new feature comes with weights of zero, so growing changes no prediction.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.kernels.scans import ROUNDING
from backjit.data.dataset import as_sample_weights
from backjit.data.frames import as_frame, in_order, names_of
from backjit.data.sparse import SparseRows
from backjit.scaling import SETTLED_ROWS
from backjit.tables.encoding import CENTRE, FACTOR, FILL, HIGH, LOW, Encoder, ramps_between
from backjit.tables.features import Features, numbers_of
from backjit.tables.schema import Schema, Table
from backjit.tables.splitting import by_column, split_columns
from backjit.tables.survey import WORD_EMPHASIS, Extent, extent_of
from backjit.tables.trend import ENDLESS, Trend
from backjit.tables.vocabulary import widened
from backjit.utils.communicator import Communicator

SLACK = 0.1
"""A number gets new ramps when it passes its range by this share of it."""
HEADROOM = 0.5
"""They then go on for at least this share, so that a number that always rises, as time does, needs few."""
MOST_NEW_RAMPS = 8
ROWS_PER_NEW_RAMP = 10
ROWS_FOR_A_UNIT = 10
MOST_SIZE = 10
"""Targets that are mostly this many times what the nets are used to get a new unit."""


class Growth(NamedTuple):
    features: Features
    rows: Table | SparseRows  # as they read
    places: NDArray[np.int64] | None  # where each old feature now is, if there are new ones
    factors: NDArray[np.float64] | float | None  # for the nets' scores, if their unit has changed


def grow(
    features: Features, X: Any, y: Any, sample_weight: Any, is_stream: bool, remembers: bool, comm: Communicator
) -> Growth:
    """A stream's nets have had no epoch. Its scaling goes on learning until it has seen `SETTLED_ROWS`.

    `remembers` is as `vocabulary.widened` takes it.
    """
    before = features
    rows = features.read(X)
    count = len(numbers_of(rows))
    kept = slice(None) if sample_weight is None else np.flatnonzero(as_sample_weights(sample_weight, count))
    seen = comm.total(len(numbers_of(rows)[kept]))
    if not seen:
        return Growth(features, rows, None, None)
    share = 0.0  # that these rows have in the scaling
    if is_stream and features.rows < SETTLED_ROWS:
        share = seen / (features.rows + seen)
        features = replace(features, rows=features.rows + seen)
    places = None
    if isinstance(rows, Table):
        features = _with_new_names(features, X, rows, kept, remembers, comm)
        if features.schema is not before.schema:
            rows = features.read(X)
        features = _with_new_numbers(features, numbers_of(rows)[kept], share, comm)
        if features.encoder is not before.encoder:
            features, places = _with_emphasis(before, features)
    factors = None
    if features.trend is not None:
        targets = features.as_amounts(rows, y)[kept]
        trend = _with_new_targets(features.trend, numbers_of(rows)[kept], targets, share, comm)
        if not share and trend.sizes is not features.trend.sizes:
            factors = features.trend.sizes / trend.sizes
        features = features if trend is features.trend else replace(features, trend=trend)
    return Growth(features, rows, places, factors)


def _with_new_names(
    features: Features, X: Any, table: Table, kept: Any, remembers: bool, comm: Communicator
) -> Features:
    """New categories and words, and columns that were empty."""
    schema, encoder = features.parts
    flags = dict(zip((column.name for column in schema.categorical), encoder.categories, strict=True))
    effects = dict(zip(flags, encoder.effects, strict=True))
    has_unknown = dict(zip(flags, comm.total((table.codes[kept] < 0).sum(axis=0)), strict=True))
    wanted = [each.name for each in schema.columns if each.words or not each.is_used or has_unknown.get(each.name)]
    if not wanted:
        return features
    cells = _cells_of(X, schema, wanted)
    comm.require_same("the columns of X", list(cells))
    columns = list(schema.columns)
    for place, column in enumerate(columns):
        if column.name in cells:
            flagged = flags.get(column.name, 0)
            columns[place], added = widened(column, cells[column.name], kept, flagged, remembers, comm)
            if added:
                flags[column.name] = flagged + added
                known = effects.get(column.name, np.zeros((1, 0)))
                effects[column.name] = np.insert(known, [flagged] * added, 0, axis=0)
    if all(new is old for new, old in zip(columns, schema.columns, strict=True)):
        return features
    wider = replace(schema, columns=tuple(columns))
    had = {column.name for column in schema.of_numbers}
    moved = np.flatnonzero([column.name in had for column in wider.of_numbers])

    def spread(array: NDArray[Any], blank: Any = 0) -> Any:
        """With a place on its last axis for each new number."""
        whole = np.zeros((*array.shape[:-1], len(wider.of_numbers)), array.dtype) + blank
        whole[..., moved] = array
        return whole

    encoder = replace(
        encoder,
        numbers=spread(encoder.numbers),
        ramp_counts=spread(encoder.ramp_counts),
        gaps=moved[encoder.gaps],
        reach=spread(encoder.reach, np.nan),  # until `_with_new_numbers` has seen them
        categories=tuple(flags[column.name] for column in wider.categorical),
        effects=tuple(effects[column.name] for column in wider.categorical),
        words=sum(len(column.words) for column in columns),
    )
    if (trend := features.trend) is not None:
        slopes = {name: spread(getattr(trend, name).T).T for name in ("slopes", "far_slopes")}
        trend = replace(trend, centres=spread(trend.centres), reach=spread(trend.reach), **slopes)
    return replace(features, schema=wider, encoder=encoder, trend=trend)


def _cells_of(X: Any, schema: Schema, names: list[Hashable]) -> dict[Hashable, Any]:
    """Of those of these columns that X has."""
    frame = as_frame(X)
    if frame is None or schema.names is None:
        cells = zip(schema.columns, by_column(split_columns(X)), strict=True)
        return {column.name: held for column, held in cells if column.name in set(names)}
    present = set(names_of(frame))
    names = [name for name in names if name in present]
    return dict(zip(names, split_columns(in_order(frame, tuple(names))), strict=True)) if names else {}


def _with_new_numbers(features: Features, numbers: NDArray[Any], share: float, comm: Communicator) -> Features:
    _, encoder = features.parts
    extent = extent_of(numbers, comm)
    scales = encoder.settings[0] is not None
    if extent.has_gaps.sum() > extent.has_gaps[encoder.gaps].sum():
        encoder = replace(encoder, gaps=np.union1d(encoder.gaps, np.flatnonzero(extent.has_gaps)))
    is_new = np.isnan(encoder.reach[0])
    if (share and scales) or is_new.any():
        encoder = _rescaled(encoder, numbers, extent, np.where(is_new, 1.0, share), comm)
    if scales:
        encoder = _with_new_ramps(encoder, numbers, extent, comm)
    elif ((reach := _widest(encoder.reach, extent.ends)) != encoder.reach).any():
        encoder = replace(encoder, reach=reach)
    return features if encoder is features.encoder else replace(features, encoder=encoder)


def _rescaled(
    encoder: Encoder, numbers: NDArray[Any], extent: Extent, shares: NDArray[np.float64], comm: Communicator
) -> Encoder:
    """Each number's scaling is pooled with that of these rows, which have this share of the whole."""
    stats = encoder.numbers.copy()
    shares = np.where(np.isnan(extent.ends[0]), 0, shares)
    learns = shares > 0
    spreads = np.divide(1, stats[FACTOR], out=np.zeros_like(shares), where=stats[FACTOR] > 0)
    centres, spreads = _pooled(stats[CENTRE], spreads, numbers, shares, comm)
    reach = np.nan_to_num(np.where(learns, _widest(encoder.reach, extent.ends), encoder.reach))
    stats[FILL, learns] = centres[learns]
    if encoder.settings[0] is None:
        stats[[LOW, HIGH]] = ENDLESS
        stats[FACTOR] = 1
    else:
        stats[CENTRE] = centres
        stats[[LOW, HIGH]] = np.where(learns, reach, stats[[LOW, HIGH]])
        np.divide(1, spreads, out=stats[FACTOR], where=learns & (spreads > ROUNDING * np.abs(centres)))
    return replace(encoder, numbers=stats, reach=reach)


def _widest(one: NDArray[np.float64], other: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.array([np.fmin(one[0], other[0]), np.fmax(one[1], other[1])])


def _pooled(
    centres: NDArray[Any], spreads: NDArray[Any], values: NDArray[Any], shares: Any, comm: Communicator
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The means and deviations of earlier rows and of these together, where these have this share."""
    present = np.maximum(1, comm.total(np.count_nonzero(~np.isnan(values), axis=0)))
    shifts = comm.total(np.nansum(values - centres, axis=0)) / present
    squares = comm.total(np.nansum((values - centres - shifts) ** 2, axis=0)) / present
    return centres + shares * shifts, np.sqrt((1 - shares) * (spreads**2 + shares * shifts**2) + shares * squares)


def _with_new_ramps(encoder: Encoder, numbers: NDArray[Any], extent: Extent, comm: Communicator) -> Encoder:
    spans = encoder.reach[1] - encoder.reach[0]
    outward = np.array([[-1], [1]])
    is_passed = (extent.ends - encoder.reach) * outward > SLACK * spans + ROUNDING * np.abs(encoder.reach)
    if not is_passed.any():
        return encoder
    reach = encoder.reach.copy()
    ramps = np.split(encoder.ramps, encoder.ramp_counts.cumsum()[:-1], axis=1)
    for side, number in zip(*is_passed.nonzero(), strict=True):
        sign = outward[side, 0]
        distances = (numbers[:, number] - reach[side, number]) * sign
        distances = np.concatenate(comm.gather(distances[distances > 0]))
        count = min(MOST_NEW_RAMPS, 1 + len(distances) // ROWS_PER_NEW_RAMP)
        stops = np.quantile(distances, np.arange(1, count + 1) / count, method="higher")
        stops[-1] = max(stops[-1], HEADROOM * spans[number])
        knots = np.unique([sign * reach[side, number], *(sign * reach[side, number] + stops)]) * sign
        ramps[number] = np.hstack([ramps[number], ramps_between(knots[:-1], knots[1:])])
        reach[side, number] = knots[-1]
    counts = np.array([own.shape[1] for own in ramps], np.int64)
    return replace(encoder, ramps=np.hstack(ramps), ramp_counts=counts, reach=reach)


def _with_emphasis(before: Features, after: Features) -> tuple[Features, NDArray[np.int64] | None]:
    """Also where each of the old features now is, unless there is no new one."""
    _, old = before.parts
    _, new = after.parts
    if new.width == old.width:
        return after, None
    starts = {}
    start = 0
    for key, size in _blocks(after):
        starts[key] = start
        start += size
    places = np.array([starts[key] + offset for key, size in _blocks(before) for offset in range(size)], np.int64)
    emphasis = np.where(np.arange(new.width) < new.first_word, 1, WORD_EMPHASIS)
    emphasis[places] = old.emphasis
    return replace(after, encoder=replace(new, emphasis=emphasis)), places


def _blocks(features: Features) -> Iterator[tuple[Hashable, int]]:
    """Each run of features, in order: a name for it, and its length. A run only ever grows at its end."""
    schema, encoder = features.parts
    numbers = [(column.name, part) for column in schema.columns for part in range(column.numbers)]
    yield from ((("number", number), 1) for number in numbers)
    yield from ((("ramps", number), count) for number, count in zip(numbers, encoder.ramp_counts.tolist(), strict=True))
    yield from ((("gap", numbers[place]), 1) for place in encoder.gaps)
    names = [column.name for column in schema.categorical]
    yield from ((("effects", name), own.shape[1]) for name, own in zip(names, encoder.effects, strict=True))
    yield from ((("flags", name), count) for name, count in zip(names, encoder.categories, strict=True))
    yield from ((("words", column.name), len(column.words)) for column in schema.columns)


def _with_new_targets(
    trend: Trend, numbers: NDArray[Any], targets: NDArray[Any], share: float, comm: Communicator
) -> Trend:
    line, beyond = trend.parts(numbers)
    ends = extent_of(targets - beyond, comm, "y").ends
    is_negative = comm.total((targets < trend.floors).sum(axis=0)) > 0
    trend = trend.allowing(ends[0], ends[1], is_negative)
    rest = targets - beyond - line
    if share:
        shifts, sizes = _pooled(np.zeros_like(trend.sizes), trend.sizes, rest, share, comm)
        return replace(trend, means=trend.means + shifts, sizes=sizes, line_bounds=trend.bounds)
    # A few stray rows must not change the unit, since each later step would then move the answers that much further.
    if comm.total(len(rest)) < ROWS_FOR_A_UNIT:
        return trend
    is_too_large = comm.total((np.abs(rest) > MOST_SIZE * trend.sizes).sum(axis=0)) > comm.total(len(rest)) / 2
    if not is_too_large.any():
        return trend
    sizes = np.median(np.concatenate(comm.gather(np.abs(rest))), axis=0)
    return replace(trend, sizes=np.where(is_too_large, sizes, trend.sizes))
