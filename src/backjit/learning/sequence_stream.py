"""Predicting from sequences whose steps come a few at a time."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import raise_bad_value
from backjit.data.sequences import Sequences
from backjit.devices.protocols import Carrier
from backjit.errors import NotFiniteError
from backjit.graph.engines import Output
from backjit.learning import predictions
from backjit.learning.learner import Learner


class Stream:
    """A recurrent net that carries its state from one call to the next. `Model.stream` makes one.

    Each call takes the next steps of the same sequences, as (rows, steps, channels) or as a list, and gives what one
    call on all their steps so far would give for them. The first call sets the number of rows. A call that refuses its
    input leaves the state as it was, unless its numbers made the net's sums overflow: then call `reset`. A stream is
    for one thread at a time.
    """

    def __init__(self, learner: Learner) -> None:
        self._predictor = _CarryingPredictor(learner)

    def predict(self, X: Any) -> Any:
        """As `Model.predict`."""
        return predictions.predict(self._predictor, X)

    def predict_proba(self, X: Any) -> Any:
        """As `Model.predict_proba`."""
        return predictions.predict_probabilities(self._predictor, X)

    def decision_function(self, X: Any) -> Any:
        """As `Model.decision_function`."""
        return predictions.predict_scores(self._predictor, X)

    def reset(self) -> None:
        """Forget the steps so far. The next call may have any number of rows."""
        self._predictor.has_begun = False

    def __reduce__(self) -> NoReturn:
        raise TypeError("a stream cannot be pickled or copied: do that to its model, and call stream() on the result")


class _CarryingPredictor:
    """A `predictions.Predictor`. A step that comes like the one before is copied to where a waiting job finds it."""

    fast_predict = None

    def __init__(self, learner: Learner) -> None:
        self.spec = learner.spec
        self.threshold = learner.threshold
        self.has_begun = False
        self._learner = learner
        self._carrier: Carrier = learner.carrier(rows=1)
        self._rows = 1
        self._step: Sequences | None = None
        self._step_array = np.empty(0)  # its memory, in the user's shape
        assert learner.traits.sequences is not None
        self._tokens = learner.traits.sequences.tokens

    def __repr__(self) -> str:
        return repr(self._learner)

    def read(self, X: Any) -> Any:
        kept = self._step_array
        is_alike = type(X) is np.ndarray and X.shape == kept.shape and self._step is not None
        if is_alike and (self._are_tokens(X) if self._tokens else X.dtype == kept.dtype):
            kept[...] = X
            return self._step
        sequences = self._learner.inputs.read(X)
        assert isinstance(sequences, Sequences)
        if len(sequences) != self._rows:
            if self.has_begun:
                raise ValueError(
                    f"X has {len(sequences)} rows, but this stream carries {self._rows}: call reset() first"
                )
            self._step = None
            self._carrier = self._learner.carrier(len(sequences))
            self._rows = len(sequences)
        if not sequences.is_array or sequences.lengths[0] != 1:
            sequences.require_finite(
                self._learner.setup.dtype if self._learner.setup.scaling is None else np.dtype(float)
            )
            return sequences
        self._step = sequences.packed()
        self._step_array = self._step.steps.reshape(self._rows, 1, *([-1] if sequences.has_channels else []))
        return self._step

    def forward(self, rows: Any, output: Output, subset: NDArray[np.int64] | None = None) -> NDArray[Any]:
        try:
            results = self._carrier.predict(rows, output, self.has_begun, rows is self._step)
        except NotFiniteError:
            raise_bad_value(rows, self._learner.setup.dtype)
        self.has_begun = True
        return results

    def _are_tokens(self, X: NDArray[Any]) -> bool:
        if X.dtype.kind not in "iu":
            return False
        tokens = X.ravel().tolist()
        return bool(min(tokens) >= 0 and max(tokens) < self._tokens)
