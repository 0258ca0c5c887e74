"""What the twins of scikit-learn's estimators share: their inputs, and coefficients that users may read and write."""

from collections.abc import Callable
from functools import cached_property, wraps
from numbers import Integral
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import train_test_split
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from backjit.data.arrays import as_numbers
from backjit.data.folds import Split
from backjit.data.frames import as_frame, as_scipy_if_sparse, names_of
from backjit.data.labels import as_labels, find_classes
from backjit.graph.parameters import Weights
from backjit.learning.learner import Learner
from backjit.learning.options import TrainingOptions
from backjit.model import Model
from backjit.scaling import SCALINGS

ADDED_CONSTRAINTS = {
    "scaling": [StrOptions(set(SCALINGS)), None],
    "device": [str],
    "threads": [Interval(Integral, 1, None, closed="left"), None],
}


def all_or_nothing[Function: Callable[..., Any]](fit: Function) -> Function:
    """A fit that raises leaves the estimator as it was, so that no old model answers under new column names."""

    @wraps(fit)
    def guarded(self: Any, *arguments: Any, **options: Any) -> Any:
        before = dict(vars(self))
        try:
            return fit(self, *arguments, **options)
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise

    return cast(Function, guarded)


class Twin:
    """Coefficients are worked out when they are first read. From then on the model follows any change to them."""

    device: str
    scaling: str | None
    shuffle: bool
    threads: int | None
    n_features_in_: int
    _model: Model
    _coefficient_names: ClassVar[tuple[str, ...]]

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def _fold(self) -> Weights:
        """The model's weights, as they act on raw inputs and give raw targets."""
        raise NotImplementedError

    def _unfold(self, learner: Learner, weights: Weights) -> Weights:
        """Such weights, checked, as the learner takes them."""
        raise NotImplementedError

    def _shown(self) -> Weights:
        """The public coefficients, in the form of `_fold`."""
        raise NotImplementedError

    @cached_property
    def _folded(self) -> Weights:
        self._require_model()
        return self._fold()

    def _require_model(self) -> None:
        if "_model" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet: call fit first.")

    def _current_model(self) -> Model:
        self._require_model()
        was_read = not vars(self).keys().isdisjoint(self._coefficient_names)
        if was_read and not _same(shown := self._shown(), self._folded):
            self._model._versions.change(self._with_coefficients, shown)
            self._folded = [tuple(map(np.array, arrays)) for arrays in shown]
        return self._model

    def _with_coefficients(self, draft: Learner, _: Learner, coefficients: Weights) -> Learner:
        draft.initialize(self._unfold(draft, coefficients))
        draft.limits = None
        return draft

    def _keep(self, model: Model) -> None:
        """The model is new, or has learned."""
        for name in (*self._coefficient_names, "_folded"):
            vars(self).pop(name, None)
        self._model = model

    def _options(self, X: Any, sample_weight: Any, random: np.random.RandomState, **own: Any) -> TrainingOptions:
        return TrainingOptions(
            shuffle=self.shuffle,
            seed=int(random.randint(2**31)),
            sample_weight=sample_weight,
            scaling=self.scaling,
            dtype=np.float32 if X.dtype == np.float32 else np.float64,
            threads=self.threads,
            device=self.device,
            **own,
        )

    def _check_rows(self, X: Any, reset: bool = False) -> Any:
        """Kernels check the values as they read them. Rows that need nothing else skip scikit-learn's checks."""
        names = vars(self).get("feature_names_in_")
        frame = None if type(X) is np.ndarray else as_frame(X)
        if frame is not None and not reset and names is not None and list(names_of(frame)) == names.tolist():
            rows = as_scipy_if_sparse(frame)
            rows = np.asarray(rows) if rows is frame else rows
            if all(rows.shape) and rows.dtype.kind in "biuf":
                return rows
        if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
            if reset:
                self.n_features_in_ = X.shape[1]
                vars(self).pop("feature_names_in_", None)
            if X.shape[1] == self.n_features_in_ and (reset or names is None):
                return X
        return validate_data(self, X, reset=reset, accept_sparse=("csr", "csc", "coo"), ensure_all_finite=False)

    def _predicting(self, X: Any) -> tuple[Model, Any]:
        return self._current_model(), self._check_rows(X)


def check_targets(estimator: object, y: Any, classifies: bool, tables: bool = True) -> NDArray[Any]:
    """(rows,), or (rows, several) if `tables` are allowed."""
    if type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in ("biuU" if classifies else "biuf"):
        return y
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")
    y = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
    if not tables or y.ndim != 2 or y.shape[1] == 1 or y.dtype.kind == "c":
        y = column_or_1d(y, warn=True)
    if y.dtype.kind == "O" and (classifies or y.ndim == 2):
        y = as_labels("y", y) if y.ndim == 1 else as_numbers("y", y)
    if classifies:
        check_classification_targets(y)
    checked: NDArray[Any] = y
    return checked


def stream_classes(known: NDArray[Any] | None, classes: Any, y: NDArray[Any]) -> NDArray[Any]:
    """scikit-learn's rule for `partial_fit`: the first call names all the classes."""
    if classes is None and known is None:
        raise ValueError("classes must be passed on the first call to partial_fit.")
    named = known if classes is None else find_classes(as_labels("classes", classes))
    assert named is not None
    if known is not None and not np.array_equal(known, named):
        raise ValueError(f"`classes={classes!r}` is not the same as on last call to partial_fit, was: {known!r}")
    if y.ndim == 1 and len(y) and not set(named.tolist()).issuperset((found := find_classes(y)).tolist()):
        raise ValueError(f"`y` has classes not in `self.classes_`. `self.classes_` has {named}. 'y' has {found}.")
    return named


def early_stopping_split(
    X: Any, y: NDArray[Any], sample_weight: Any, fraction: float, random_state: Any, classes: NDArray[Any] | None
) -> Split | None:
    """scikit-learn's own split. But no class is left out of training."""
    weights = np.ones(len(y)) if sample_weight is None else np.ravel(sample_weight)
    if not X.shape[0] == len(y) == len(weights) or not (weights >= 0).all() or not weights.any():
        return None  # the data's own checks say what is wrong
    rows = np.flatnonzero(weights)
    labelled = classes is not None and y.ndim == 1
    sizes = np.unique(y[rows], return_counts=True)[1] if labelled else ()
    stratify = y[rows] if len(sizes) == 2 and min(sizes) > 1 and fraction * len(rows) > 1 else None
    training, held = train_test_split(rows, random_state=random_state, test_size=fraction, stratify=stratify)
    if labelled:
        lacking = ~np.isin(y[held], y[training])
        training = np.append(training, held[lacking])
        held = held[~lacking]
    if len(held) < (1 if labelled else 2):
        raise ValueError("The validation set is too small. Increase 'validation_fraction' or the size of your dataset.")
    return Split(training.astype(np.int64), held.astype(np.int64))


def _same(first: Weights, second: Weights) -> bool:
    pairs = (pair for layers in zip(first, second, strict=False) for pair in zip(*layers, strict=True))
    return len(first) == len(second) and all(np.array_equal(*pair) for pair in pairs)
