"""`NetClassifier` and `NetRegressor`: `train_mlp`, or `train` on given layers, as estimators."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from backjit.data.frames import Records, as_frame
from backjit.graph.nodes import build_graph
from backjit.layers.base import check_layers
from backjit.learning.network_assembly import refuse_channels_first
from backjit.sklearn.base import all_or_nothing, check_targets
from backjit.tables.tasks import usual_loss
from backjit.tables.training import train_mlp
from backjit.training.network import train

FOR_TABLES = ("hidden", "activation", "dropout", "ensemble", "bins", "learning_rate")


@dataclass(repr=False, eq=False)
class _Net(BaseEstimator):
    layers: Any = None
    _: KW_ONLY
    hidden: Any = None
    activation: Any = None
    dropout: float | None = None
    ensemble: int | None = None
    bins: int | None = None
    loss: Any = None
    optimizer: Any = None
    learning_rate: float | None = None
    epochs: int | None = None
    batch_size: int | str | None = None
    validation: Any = "auto"
    patience: int | None = None
    metric: Any = None
    scaling: str | None = "auto"
    l1: float = 0.0
    l2: float = 0.0
    clip_norm: float | None = None
    random_state: Any = 0
    dtype: Any = "float32"
    precision: str | None = None
    threads: int | None = None
    device: str = "cpu"
    progress: bool | str = False

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        classifies = isinstance(self, ClassifierMixin)
        X = self._check_rows(X, reset=True)
        y = check_targets(self, y, classifies)
        options = {name: value for name, value in self.get_params(deep=False).items() if value is not None}
        options |= {"scaling": self.scaling, "validation": self.validation, "sample_weight": sample_weight}
        options = {name: value for name, value in options.items() if not (isinstance(value, str) and value == "auto")}
        state = options.pop("random_state", None)
        options["seed"] = state if isinstance(state, Integral) else int(check_random_state(state).randint(2**31))
        task = "regression" if not classifies else "multilabel" if y.ndim == 2 else "classification"
        if (layers := options.pop("layers", None)) is None:
            self.model_: Any = train_mlp(X, y, task=task, **options)  # type: ignore[arg-type]
        elif clashing := options.keys() & FOR_TABLES:
            raise ValueError(f"layers spells out the network, so {clashing.pop()} must be None")
        else:
            outputs = _outputs_of(layers, X)
            classes = np.unique(y) if task == "classification" else None
            usual: dict[str, Any] = {"loss": usual_loss(task, outputs), "scaling": "standard", "classes": classes}
            self.model_ = train(layers, X, y, **usual | options)
        if classifies:
            self.classes_ = self.model_.classes
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        return self._answer("predict", X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.layers is None
        return tags

    def _answer(self, method: str, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        answers: NDArray[Any] = getattr(self.model_, method)(self._check_rows(X, reset=False))
        return answers

    def _check_rows(self, X: Any, reset: bool) -> Any:
        if isinstance(frame := as_frame(X), Records):  # the model matches their keys itself
            if reset:
                self.n_features_in_ = frame.shape[1]
                self.__dict__.pop("feature_names_in_", None)
            return frame
        if frame is not None:
            return validate_data(self, X, reset=reset, skip_check_array=True)
        X = np.array(X, object) if isinstance(X, list) and np.asarray(X).dtype.kind == "U" else X
        options = {"accept_sparse": ("csr", "csc", "coo"), "allow_nd": self.layers is not None}
        return validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False, **options)


@dataclass(repr=False, eq=False)
class NetClassifier(ClassifierMixin, _Net):
    """`train_mlp` as a classifier; or `train` with standard scaling, if `layers` is given. `model_` is the model.

    The parameters are those functions' keywords, with `random_state` for `seed`. None and "auto" keep their defaults.
    """

    _: KW_ONLY
    class_weight: Any = None
    classes: Any = None

    def predict_proba(self, X: Any) -> NDArray[Any]:
        return self._answer("predict_proba", X)

    def predict_log_proba(self, X: Any) -> NDArray[Any]:
        logarithms: NDArray[Any] = np.log(self.predict_proba(X))
        return logarithms

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class NetRegressor(RegressorMixin, _Net):
    """`NetClassifier`'s twin for numbers."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        column = np.asarray(y).shape[1:] == (1,)
        return super().fit(X, np.asarray(y)[:, 0] if column else y, sample_weight)


def _outputs_of(layers: Any, X: Any) -> int:
    refuse_channels_first(layers, X.shape[1:])
    graph = build_graph(X.shape[1:], check_layers("layers", layers))
    return graph.nodes[-1].output.size if graph.nodes else 0
