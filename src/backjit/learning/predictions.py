"""How scores become predictions and probabilities. The rules are over a namespace, so that ONNX follows them too."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from backjit.data.sequences import Sequences
from backjit.data.targets import TargetSpec
from backjit.graph.engines import Output
from backjit.learning.fast_predict import FastPredict


class ScoreMath(Protocol):
    """Each takes (rows, outputs)."""

    def exp(self, scores: Any, /) -> Any: ...
    def argmax(self, scores: Any, /) -> Any: ...
    def softmax(self, scores: Any, /) -> Any: ...
    def sigmoid(self, scores: Any, /) -> Any: ...
    def side_by_side(self, parts: list[Any], /) -> Any: ...


def decisions(xp: ScoreMath, spec: TargetSpec, threshold: float, scores: Any) -> Any:
    """The best class's number, (rows,); or for each output a yes or no, or a regressed number."""
    if spec.picks_best:
        return xp.argmax(scores)
    if spec.classes is not None:
        return scores >= threshold
    return xp.exp(scores) if spec.link == "exp" else scores


def probabilities(xp: ScoreMath, spec: TargetSpec, scores: Any) -> Any:
    """A lone output gives two columns."""
    if spec.link == "softmax":
        return xp.softmax(scores)
    return xp.sigmoid(xp.side_by_side([-scores, scores]) if spec.outputs == 1 else scores)


class OnHost:
    """For NumPy's arrays. No probability is below the smallest normal number, so all have a logarithm."""

    def exp(self, scores: NDArray[Any]) -> Any:
        if scores.max(initial=0) >= np.log(np.finfo(scores.dtype).max):
            raise ValueError(f"X holds numbers so large that the model's sums overflow {scores.dtype}: rescale it")
        return np.exp(scores)

    def argmax(self, scores: NDArray[Any]) -> Any:
        return scores.argmax(axis=1)

    def softmax(self, scores: NDArray[Any]) -> Any:
        from scipy.special import softmax

        return np.maximum(softmax(scores, axis=1), np.finfo(scores.dtype).tiny)

    def sigmoid(self, scores: NDArray[Any]) -> Any:
        from scipy.special import expit

        return np.maximum(expit(scores), np.finfo(scores.dtype).tiny)

    def side_by_side(self, parts: list[Any]) -> Any:
        return np.hstack(parts)


ON_HOST = OnHost()


class Predictor(Protocol):
    """One learner, or an ensemble of them."""

    @property
    def spec(self) -> TargetSpec: ...

    @property
    def threshold(self) -> float: ...

    @property
    def fast_predict(self) -> FastPredict | None: ...

    def read(self, X: Any) -> Any:
        """The user's rows, checked and ready for `forward`."""

    def forward(self, rows: Any, output: Output, subset: NDArray[np.int64] | None = None) -> NDArray[Any]: ...


def decide(predictor: Predictor, rows: Any, subset: NDArray[np.int64] | None = None) -> NDArray[Any]:
    """`decisions` for these rows. A device finds the best class itself, so that the scores never reach memory."""
    if predictor.spec.picks_best:
        return predictor.forward(rows, "best", subset)
    return _decided(predictor, predictor.forward(rows, "values", subset))


def predict(predictor: Predictor, X: Any) -> NDArray[Any]:
    spec = predictor.spec
    if spec.picks_best:
        fast = predictor.fast_predict
        if fast and type(X) is np.ndarray and (labels := fast.results(X, "best", spec.classes)) is not None:
            return labels
        best, rows = results_for(predictor, X, "best")
        return nested(spec.decode(best), rows)
    scores, rows = results_for(predictor, X, "values")
    return nested(spec.decode(_decided(predictor, scores)), rows)


def predict_scores(predictor: Predictor, X: Any) -> NDArray[Any]:
    scores, rows = results_for(predictor, X, "values")
    return nested(scores[:, 0] if scores.shape[1] == 1 else scores, rows)


def predict_probabilities(predictor: Predictor, X: Any) -> NDArray[Any]:
    if not predictor.spec.has_probabilities:
        raise ValueError(f"{predictor!r} has no probabilities: use decision_function, or train with a cross-entropy")
    return nested(*results_for(predictor, X, "probabilities"))


def results_for(predictor: Predictor, X: Any, output: Output) -> tuple[NDArray[Any], Any]:
    """From the user's X, by the fast path if it can be. It also returns the rows as they were read."""
    fast = predictor.fast_predict
    if fast is not None and type(X) is np.ndarray and (results := fast.results(X, output)) is not None:
        return results, X
    rows = predictor.read(X)
    was_converted = type(rows) is np.ndarray and type(X) is not np.ndarray
    if fast is not None and was_converted and (results := fast.results(rows, output)) is not None:
        return results, rows
    return predictor.forward(rows, output), rows


def nested(results: NDArray[Any], rows: Any) -> NDArray[Any]:
    return rows.nested(results) if type(rows) is Sequences else results


def _decided(predictor: Predictor, scores: NDArray[Any]) -> NDArray[Any]:
    decided: NDArray[Any] = decisions(ON_HOST, predictor.spec, predictor.threshold, scores)
    return decided[:, 0] if predictor.spec.task == "classification" else decided
