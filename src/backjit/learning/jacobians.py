"""The derivatives of a model's scores in its raw inputs. Each score of each row is one backward pass."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset
from backjit.data.sequences import Sequences, spans, starts_of
from backjit.data.sparse import SparseRows
from backjit.learning.learner import Learner
from backjit.learning.network_learner import NetworkLearner
from backjit.utils.limits import require_memory

NUMBERS_AT_ONCE = 1 << 20


def jacobian(learner: Learner, X: Any) -> Any:
    """(rows, outputs, inputs), with the inputs in the shape that X has them."""
    form = learner.traits.sequences
    if form is not None and form.tokens:
        raise TypeError("X holds tokens, which have no derivatives")
    rows = learner.inputs.read(X)
    learner.forward(learner.inputs.for_engine(rows), "values")  # so that a bad value is named by its own row
    if isinstance(rows, Sequences):
        assert isinstance(learner, NetworkLearner)
        return _of_sequences(learner, rows)
    outputs = learner.spec.outputs
    count, width = rows.shape
    result = _empty(learner, count * outputs, width)
    if isinstance(learner, NetworkLearner):
        dense: Any = rows.to_scipy() if isinstance(rows, SparseRows) else rows
        step = max(1, NUMBERS_AT_ONCE // width)
        for start in range(0, len(result), step):
            sources, picks = np.divmod(np.arange(start, min(len(result), start + step)), outputs)
            repeated = dense[sources].toarray() if isinstance(rows, SparseRows) else dense[sources]
            result[start : start + step] = _gradients(learner, repeated, picks)
    else:
        result.reshape(count, outputs, width)[...] = learner.weights()[0][0].T
    shape = tuple(getattr(X, "shape", None) or np.shape(X))[1:]
    return result.reshape(count, outputs, *(shape if len(shape) > 1 else (width,)))


def _of_sequences(learner: NetworkLearner, X: Sequences) -> Any:
    """Each sequence has (outputs, steps, channels), after an axis of output steps if the net ends in steps."""
    outputs = learner.spec.outputs
    channels = X.shape[1]
    scores = outputs * (np.ones_like(X.lengths) if X.outputs is None else X.outputs)
    result = _empty(learner, int(scores @ X.lengths), channels)
    repeated = X.take(np.arange(len(X)).repeat(scores))
    picked_steps, picks = np.divmod(spans(np.zeros_like(scores), scores), outputs)
    starts = starts_of(repeated.lengths)
    for part in repeated.in_parts(None) if len(result) else ():
        own = repeated.take(part).packed()
        labels = picks[part]
        if own.outputs is not None:
            labels = np.full(own.outputs.sum(), -2)
            labels[starts_of(own.outputs)[:-1] + picked_steps[part]] = picks[part]
        result[starts[part[0]] : starts[part[-1] + 1]] = _gradients(learner, own, labels)
    each = []
    for row, own_result in enumerate(np.split(result, (scores * X.lengths).cumsum()[:-1])):
        leading = (outputs,) if X.outputs is None else (X.outputs[row], outputs)
        each.append(own_result.reshape(*leading, X.lengths[row], *([channels] if X.has_channels else [])))
    return result.reshape(len(X), *each[0].shape) if X.is_array else each


def _empty(learner: Learner, rows: int, width: int) -> NDArray[Any]:
    require_memory(rows * width * learner.setup.dtype.itemsize, f"a Jacobian of {rows * width:,} numbers")
    return np.empty((rows, width), learner.setup.dtype)


def _gradients(learner: NetworkLearner, inputs: Any, picks: NDArray[np.int64]) -> NDArray[Any]:
    labels = picks + 1 if learner.spec.outputs == 1 else picks  # a lone output stands for the second class
    gradients = learner.engine.input_gradients(Dataset(learner.spec, inputs, labels.astype(np.int32)))
    if (scaler := learner.metadata.scaler) is not None:
        gradients *= scaler.factors
    return gradients
