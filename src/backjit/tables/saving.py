"""An ensemble's saved form."""

from typing import Any

import numpy as np

from backjit.storage import networks
from backjit.storage.checks import check_array, check_count, require
from backjit.storage.keys import allow_in_files
from backjit.storage.kinds import to_saved
from backjit.tables.encoding import Encoder
from backjit.tables.features import Features
from backjit.tables.schema import Column, Schema
from backjit.tables.state import EnsembleState
from backjit.tables.trend import Trend
from backjit.utils.arguments import real_number

allow_in_files(Features, "inputs", "schema", "encoder", "trend")
allow_in_files(Schema, "columns", "named")
allow_in_files(Column, "name", "kind", "categories")
allow_in_files(Encoder, "numbers", "softness", "ramp_counts", "ramps", "gaps", "categories", "settings")
allow_in_files(Trend, "centres", "reach", "slopes", "means", "sizes")


def write(state: EnsembleState) -> dict[str, Any]:
    return {"features": state.features, "members": [to_saved(learner) for learner in state.learners]}


def read(saved: dict[str, Any], device: str | None) -> EnsembleState:
    return EnsembleState(saved["features"], tuple(networks.read(member, device) for member in saved["members"]))


def check(saved: dict[str, Any]) -> None:
    """The features are only ever NumPy's operands, but it would broadcast a wrong shape."""
    features = saved["features"]
    members = saved["members"]
    require(isinstance(features, Features) and len(members) > 0, "the features")
    width = check_count("inputs", features.inputs, 1)
    numbers = 0
    if features.schema is not None:
        require(len(features.schema.columns) == width, "the columns")
        numbers = sum(column.numbers for column in features.schema.columns)
        _check_encoder(features.encoder, features.schema, numbers)
        width = features.encoder.width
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


def _check_encoder(encoder: Encoder, schema: Schema, numbers: int) -> None:
    require(encoder.categories == tuple(len(column.categories) for column in schema.categorical), "the columns")
    require(all(isinstance(name, str | None) for each in schema.columns for name in each.categories), "a category")
    check_array(encoder.ramp_counts, (numbers,), np.int64)
    check_array(encoder.gaps, (len(encoder.gaps),), np.int64)
    require((encoder.ramp_counts >= 0).all() and set(encoder.gaps.tolist()) <= set(range(numbers)), "the ramps")
    check_array(encoder.numbers, (6, numbers), np.float64)
    check_array(encoder.ramps, (3, sum(encoder.ramp_counts.tolist())), np.float64)
    real_number("softness", encoder.softness)
