"""An ensemble as an ONNX graph, with the reading and encoding of its table."""

from typing import Any

import numpy as np

from backjit.storage.onnx.export import OUTPUTS, needs_float64, scores_of, with_outputs
from backjit.storage.onnx.tensors import MATH, OnnxTensor, graph_input, side_by_side, where
from backjit.tables import encoding
from backjit.tables.categories import spellings_of
from backjit.tables.schema import CYCLES, Column, Schema
from backjit.tables.shapes import RAMP_HEIGHT
from backjit.tables.state import EnsembleState
from backjit.tables.trend import Trend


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
        numbers, others = _read(features.schema, encoder, dtype)
        rows = (
            side_by_side([part.cast(state.dtype) for part in (*_encode(encoder, numbers), *others)]) * encoder.emphasis
        )
    first, *rest = (scores_of(learner, rows) for learner in state.learners)
    scores = sum(rest, first) / state.divisor
    if features.trend is not None:
        scores = _restore(features.trend, numbers, scores.cast(np.float64))
    return with_outputs(state, scores)


def _restore(trend: Trend, numbers: Any, scores: Any) -> Any:
    """As `Trend.restore`."""
    if numbers is None:
        line = trend.means.clip(*trend.line_bounds)
        return _clipped(scores * trend.sizes + line, trend.bounds).then("Max", trend.floors)
    centred = where(numbers.then("IsNaN", dtype=np.bool_), 0.0, numbers - trend.centres)
    inner = _clipped(centred, trend.reach)
    line = _clipped(inner @ trend.slopes + trend.means, trend.line_bounds)
    beyond = (centred - inner) @ trend.far_slopes
    return (_clipped(line + scores * trend.sizes, trend.bounds) + beyond).then("Max", trend.floors)


def _clipped(values: Any, bounds: Any) -> Any:
    return values.then("Max", bounds[0]).then("Min", bounds[1])


def _needs_float64(encoder: encoding.Encoder) -> bool:
    ramp_factors = encoder.ramps[encoding.SLOPE] / 10  # each is a small part of its number
    return needs_float64(encoder.numbers[encoding.CENTRE], encoder.numbers[encoding.FACTOR]) or needs_float64(
        encoder.ramps[encoding.START], ramp_factors
    )


def _read(schema: Schema, encoder: encoding.Encoder, dtype: np.dtype[Any]) -> tuple[Any, list[Any]]:
    """As `Schema.read`: the numbers, if there are any, and then the features of categories and words."""
    if all(column.kind in ("number", None) for column in schema.columns):
        used = [place for place, column in enumerate(schema.columns) if column.kind]
        return graph_input("X", dtype, len(schema.columns)).columns(used).cast(np.float64), []
    numbers = []
    effects: list[Any] = []
    flags: list[Any] = []
    words = []
    categorical = zip(encoder.categories, encoder.effects, strict=True)
    taken = {"", *OUTPUTS}
    for column in schema.columns:
        name = str(column.name)
        while name in taken or name.startswith("/") or (column.words and f"{name} words" in taken):
            name = f"_{name}"
        taken |= {name, f"{name} words"} if column.words else {name}
        if column.categories:
            count, table = next(categorical)
            spellings = (text for each in column.categories for text in spellings_of(each))
            codes = _looked_up(
                graph_input(name, object), {text or "": column.matcher.code_of(text) for text in spellings}
            )
            flags += [codes.reshape(1).then("Equal", np.arange(count), dtype=np.bool_)] if count else []
            effects += [OnnxTensor("Gather", np.float64, (table, codes))] if table.shape[1] else []
        if column.words:
            words.append(_flags_of_words(graph_input(f"{name} words", object, None), column))
        elif column.numbers:
            numbers.append(
                value := graph_input(name, np.float64 if column.kind == "date" else dtype).reshape(1).cast(np.float64)
            )
            for unit, period in CYCLES if column.kind == "date" else ():
                count = (value / unit).then("Floor")
                numbers.append(count - (count / period).then("Floor") * period)
    return side_by_side(numbers) if numbers else None, [*effects, *flags, *words]


def _looked_up(texts: Any, codes: dict[str, int]) -> Any:
    """Any other text gives −1."""
    table = {"keys_strings": [*codes], "values_int64s": [*codes.values()]}
    return texts.then("LabelEncoder", dtype=np.int64, domain="ai.onnx.ml", **table)


def _flags_of_words(words: Any, column: Column) -> Any:
    """ONNX cannot split text, so the input is (rows, any number) of words."""
    count = len(column.words)
    vocabulary = {"ngram_counts": [0], "ngram_indexes": [*range(count)], "pool_int64s": [*range(count)]}
    single_words = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "mode": "TF"}
    codes = _looked_up(words, column.word_numbers)
    return codes.then("TfIdfVectorizer", dtype=np.float32, **vocabulary, **single_words).then("Min", 1.0)


def _encode(encoder: encoding.Encoder, numbers: Any) -> list[Any]:
    """As `Encoder.encode`."""
    if numbers is None:
        return []
    stats = encoder.numbers
    ramps = encoder.ramps
    missing = numbers.then("IsNaN", dtype=np.bool_)
    values = where(missing, stats[encoding.FILL], numbers)
    scaled = (_clipped(values, stats[[encoding.LOW, encoding.HIGH]]) - stats[encoding.CENTRE]) * stats[encoding.FACTOR]
    parts = [scaled / MATH.sqrt(1.0 + encoder.softness * scaled * scaled) - stats[encoding.MEAN]]
    if ramps.size:
        rises = values.columns(np.arange(stats.shape[1]).repeat(encoder.ramp_counts)) - ramps[encoding.START]
        parts.append((rises * ramps[encoding.SLOPE]).then("Clip", 0.0, RAMP_HEIGHT) - ramps[encoding.RAMP_MEAN])
    return parts + ([missing.columns(encoder.gaps)] if len(encoder.gaps) else [])
