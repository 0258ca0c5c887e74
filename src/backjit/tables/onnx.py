"""An ensemble as an ONNX graph, with the reading and encoding of its table."""

from typing import Any

import numpy as np

from backjit.storage.onnx.export import OUTPUTS, needs_float64, scores_of, with_outputs
from backjit.storage.onnx.tensors import MATH, graph_input, side_by_side, where
from backjit.tables import encoding
from backjit.tables.cells import spellings_of
from backjit.tables.schema import CYCLES, Schema
from backjit.tables.state import EnsembleState


def export(state: EnsembleState, dtype: np.dtype[Any] | None) -> bytes:
    features = state.features
    encoder = features.encoder
    numbers = None
    if features.schema is None or encoder is None:
        rows = graph_input("X", dtype or state.dtype, features.inputs)
        rows = where(rows.then("IsNaN", dtype=np.bool_), 0.0, rows)
    else:
        if dtype is None:
            dtype = np.dtype(np.float64) if _needs_float64(encoder) else state.dtype
        numbers, flags = _read(features.schema, dtype)
        rows = side_by_side([part.cast(np.float32) for part in (*_encode(encoder, numbers), *flags)])
    first, *others = (scores_of(learner, rows) for learner in state.learners)
    scores = sum(others, first) / len(state.learners)
    if (trend := features.trend) is not None:
        scores = scores.cast(np.float64) * trend.sizes + trend.means
        if numbers is not None:
            centred = where(numbers.then("IsNaN", dtype=np.bool_), 0.0, numbers - trend.centres)
            scores = scores + centred.then("Max", trend.reach[0]).then("Min", trend.reach[1]) @ trend.slopes
    return with_outputs(state, scores)


def _needs_float64(encoder: encoding.Encoder) -> bool:
    ramp_factors = encoder.ramps[encoding.SLOPE] / 10  # each is a small part of its number
    return needs_float64(encoder.numbers[encoding.CENTRE], encoder.numbers[encoding.FACTOR]) or needs_float64(
        encoder.ramps[encoding.START], ramp_factors
    )


def _read(schema: Schema, dtype: np.dtype[Any]) -> tuple[Any, list[Any]]:
    """As `Schema.read`: the numbers, if there are any, and then each categorical column's flags."""
    if all(column.kind in ("number", None) for column in schema.columns):
        used = [place for place, column in enumerate(schema.columns) if column.kind]
        return graph_input("X", dtype, len(schema.columns)).columns(used).cast(np.float64), []
    numbers = []
    flags = []
    taken = {"", *OUTPUTS}
    for column in schema.columns:
        name = str(column.name)
        while name in taken or name.startswith("/"):
            name = f"_{name}"
        taken.add(name)
        if column.categories:
            known = {text or "": column.code_of(text) for each in column.categories for text in spellings_of(each)}
            table = {"keys_strings": [*known], "values_int64s": [*known.values()]}
            codes = graph_input(name, object).then("LabelEncoder", dtype=np.int64, domain="ai.onnx.ml", **table)
            flags.append(codes.reshape(1).then("Equal", np.arange(len(column.categories)), dtype=np.bool_))
        elif column.numbers:
            numbers.append(
                value := graph_input(name, np.float64 if column.kind == "date" else dtype).reshape(1).cast(np.float64)
            )
            for unit, period in CYCLES if column.kind == "date" else ():
                count = (value / unit).then("Floor")
                numbers.append(count - (count / period).then("Floor") * period)
    return side_by_side(numbers) if numbers else None, flags


def _encode(encoder: encoding.Encoder, numbers: Any) -> list[Any]:
    """As `Encoder.encode`."""
    if numbers is None:
        return []
    stats = encoder.numbers
    ramps = encoder.ramps
    missing = numbers.then("IsNaN", dtype=np.bool_)
    values = (
        where(missing, stats[encoding.FILL], numbers).then("Max", stats[encoding.LOW]).then("Min", stats[encoding.HIGH])
    )
    scaled = (values - stats[encoding.CENTRE]) * stats[encoding.FACTOR]
    parts = [scaled / MATH.sqrt(1.0 + encoder.softness * scaled * scaled) - stats[encoding.MEAN]]
    if ramps.size:
        rises = values.columns(np.arange(stats.shape[1]).repeat(encoder.ramp_counts)) - ramps[encoding.START]
        parts.append(
            (rises * ramps[encoding.SLOPE]).then("Clip", 0.0, encoding.RAMP_HEIGHT) - ramps[encoding.RAMP_MEAN]
        )
    return parts + ([missing.columns(encoder.gaps)] if len(encoder.gaps) else [])
