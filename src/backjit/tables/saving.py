"""An ensemble's saved form."""

from dataclasses import replace
from typing import Any

import numpy as np

from backjit.storage import networks
from backjit.storage.checks import check_array, check_count, require
from backjit.storage.keys import allow_in_files
from backjit.storage.kinds import to_saved
from backjit.tables.encoding import HIGH, LOW, Encoder
from backjit.tables.features import Features
from backjit.tables.schema import Column, Schema
from backjit.tables.state import EnsembleState
from backjit.tables.trend import ENDLESS, Trend
from backjit.utils.arguments import real_number

allow_in_files(Features, "inputs", "schema", "encoder", "trend", "sparse_names", "rows", "temperature")
allow_in_files(Schema, "columns", "named")
allow_in_files(Column, "name", "kind", "categories", "words", "is_mostly_known", "seen_once")
allow_in_files(
    Encoder,
    "numbers",
    "softness",
    "ramp_counts",
    "ramps",
    "gaps",
    "categories",
    "settings",
    "effects",
    "words",
    "emphasis",
    "reach",
)
allow_in_files(Trend, "centres", "reach", "slopes", "means", "sizes", "far_slopes", "line_bounds", "bounds", "floors")


def write(state: EnsembleState) -> dict[str, Any]:
    return {"features": state.features, "members": [to_saved(learner) for learner in state.learners]}


def read(saved: dict[str, Any], device: str | None) -> EnsembleState:
    return EnsembleState(_features_of(saved), tuple(networks.read(member, device) for member in saved["members"]))


def _features_of(saved: dict[str, Any]) -> Features:
    """What format 1 lacks is given the values that leave its answers as they were."""
    features: Features = saved["features"]
    if saved["format"] > 1:
        return features
    encoder = features.encoder
    if encoder is not None:
        effects = tuple(np.zeros((count + 1, 0)) for count in encoder.categories)
        encoder = replace(encoder, effects=effects, emphasis=np.ones(encoder.width), reach=encoder.numbers[[LOW, HIGH]])
    trend = features.trend
    if trend is not None:
        bounds = ENDLESS.repeat(len(trend.means), axis=1)
        trend = replace(trend, far_slopes=0 * trend.slopes, line_bounds=bounds, bounds=bounds, floors=bounds[0])
    # A pickle also holds what its objects had cached, which `replace` leaves behind.
    schema = features.schema and Schema(tuple(map(replace, features.schema.columns)), features.schema.named)
    return replace(features, schema=schema, encoder=encoder, trend=trend)


def check(saved: dict[str, Any]) -> None:
    """Kernels read the features' arrays with no checks of bounds, and NumPy would broadcast a wrong shape."""
    features = _features_of(saved)
    members = saved["members"]
    require(isinstance(features, Features) and len(members) > 0, "the features")
    width = check_count("inputs", features.inputs, 1)
    numbers = 0
    check_count("rows", features.rows)
    real_number("temperature", 1 if features.temperature is None else features.temperature, positive=True)
    require(features.sparse_names is None or len(set(features.sparse_names)) == width, "the columns")
    require((features.schema is None) == (features.encoder is None), "the features")
    if features.schema is not None:
        require(len(features.schema.columns) == width, "the columns")
        numbers = sum(column.numbers for column in features.schema.columns)
        _check_encoder(features.parts[1], features.schema, numbers)
        width = features.width
    _, _, loss, _ = members[0]["network"]
    outputs = members[0]["memory"]["meaning"]["outputs"]
    for member in members:
        networks.check(member)
        own_width, _, own_loss, _ = member["network"]
        require((own_width, own_loss, member["memory"]["meaning"]["outputs"]) == (width, loss, outputs), "the nets")
    if (trend := features.trend) is not None:
        check_array(trend.centres, (numbers,), np.float64)
        check_array(trend.reach, (2, numbers), np.float64)
        check_array(trend.slopes, (numbers, outputs), np.float64)
        check_array(trend.means, (outputs,), np.float64)
        check_array(trend.sizes, (outputs,), np.float64)
        check_array(trend.far_slopes, (numbers, outputs), np.float64)
        check_array(trend.line_bounds, (2, outputs), np.float64)
        check_array(trend.bounds, (2, outputs), np.float64)
        check_array(trend.floors, (outputs,), np.float64)


def _check_encoder(encoder: Encoder, schema: Schema, numbers: int) -> None:
    for column, flags, effects in zip(schema.categorical, encoder.categories, encoder.effects, strict=True):
        require(check_count("flags", flags) <= len(column.categories), "the columns")
        check_array(effects, (len(column.categories) + 1, effects.shape[1]), np.float64)
    names = (name for column in schema.columns for name in (*column.categories, *column.words, *column.seen_once))
    require(all(isinstance(name, str | None) for name in names), "a category")
    require(encoder.words == sum(len(column.words) for column in schema.columns), "the words")
    check_array(encoder.ramp_counts, (numbers,), np.int64)
    check_array(encoder.gaps, (len(encoder.gaps),), np.int64)
    require((encoder.ramp_counts >= 0).all() and set(encoder.gaps.tolist()) <= set(range(numbers)), "the ramps")
    check_array(encoder.numbers, (6, numbers), np.float64)
    check_array(encoder.ramps, (3, sum(encoder.ramp_counts.tolist())), np.float64)
    check_array(encoder.emphasis, (encoder.width,), np.float64)
    check_array(encoder.reach, (2, numbers), np.float64)
    real_number("softness", encoder.softness)
