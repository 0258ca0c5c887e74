"""`Perceptron`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, compute_class_weight

from backjit.data.inputs import as_inputs
from backjit.data.targets import classes_of
from backjit.graph import perceptron_rules
from backjit.graph.parameters import Weights
from backjit.learning.assembly import assemble
from backjit.learning.learner import Learner
from backjit.learning.metadata import Metadata
from backjit.learning.online import learn_chunk
from backjit.learning.perceptron_learner import PerceptronLearner
from backjit.learning.progress import Progress
from backjit.learning.trainer import Trainer
from backjit.model import Model
from backjit.sklearn.base import (
    ADDED_CONSTRAINTS,
    Twin,
    all_or_nothing,
    check_targets,
    early_stopping_split,
    stream_classes,
)
from backjit.sklearn.blueprints import PerceptronTwinBlueprint, check_coefficients
from backjit.training.stalls import MistakesStall, Stall
from backjit.utils.notices import warn

LEAST_DECAY = 1e-3


@dataclass(repr=False, eq=False, kw_only=True)
class Perceptron(Twin, linear_model.Perceptron):
    """scikit-learn's `Perceptron`, with `scaling`, `device` and `threads` added.

    Unless `tol` is None, it goes on until it makes no mistake; if it stalls first, it gives its averaged weights.
    """

    penalty: str | None = None
    alpha: float = 0.0001
    l1_ratio: float = 0.15
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float | None = 1e-3
    shuffle: bool = True
    verbose: int = 0
    eta0: float = 1.0
    n_jobs: int | None = None
    random_state: Any = 0
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5
    class_weight: Any = None
    warm_start: bool = False
    scaling: str | None = "standard"
    device: str = "cpu"
    threads: int | None = None

    loss: ClassVar[str] = "perceptron"
    _coefficient_names = "coef_", "intercept_"
    _parameter_constraints: ClassVar[Any] = linear_model.Perceptron._parameter_constraints | ADDED_CONSTRAINTS

    @cached_property
    def coef_(self) -> NDArray[Any]:
        return self._folded[0][0].T.copy()

    @cached_property
    def intercept_(self) -> NDArray[Any]:
        return self._folded[0][1].copy()

    @all_or_nothing
    def fit(self, X: Any, y: Any, coef_init: Any = None, intercept_init: Any = None, sample_weight: Any = None) -> Self:
        self._validate_params()
        X = self._check_rows(X, reset=True)
        y = check_targets(self, y, classifies=True, tables=False)
        classes = classes_of("y", y)
        start: Weights = []
        if self.warm_start and hasattr(self, "coef_"):
            W, b = self._shown()[0]
            coef_init = W.T if coef_init is None else coef_init
            intercept_init = b if intercept_init is None else intercept_init
        if coef_init is not None or intercept_init is not None:
            neurons = 1 if len(classes) == 2 else len(classes)
            W = np.zeros((X.shape[1], neurons)) if coef_init is None else np.atleast_2d(coef_init).T
            start = [(W, np.zeros(neurons) if intercept_init is None else np.atleast_1d(intercept_init))]
        trainer = self._prepare(X, y, sample_weight, classes, start, self.max_iter)
        self._keep(Model(trainer.run(Progress(None))))
        self.classes_ = classes
        self.n_iter_ = trainer.epochs_done
        self.t_ = 1.0 + trainer.epochs_done * len(y)
        if self.tol is not None and not trainer.has_converged:
            message = "Maximum number of iteration reached before convergence. Consider increasing max_iter."
            warn(message, ConvergenceWarning)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        y = check_targets(self, y, classifies=True, tables=False)
        classes = stream_classes(getattr(self, "classes_", None), classes, y)
        if self.early_stopping:
            raise ValueError("early_stopping should be False with partial_fit")
        if "_model" not in vars(self):
            self._validate_params()
            if self.class_weight == "balanced":
                raise ValueError("class_weight 'balanced' is not supported for partial_fit: pass a dict of weights")
            start = self._shown() if "coef_" in vars(self) else []
            X = self._check_rows(X, reset=True)
            self._keep(Model(self._prepare(X, y, sample_weight, classes, start, epochs=0).learner))
            self.classes_ = classes
            self.t_ = 1.0
        model, X = self._predicting(X)
        model._versions.change(self._learn_chunk, X, y, sample_weight, classes)
        self._keep(model)
        self.n_iter_ = 1
        self.t_ = self.t_ + len(y)
        return self

    def decision_function(self, X: Any) -> NDArray[Any]:
        return Model.decision_function(*self._predicting(X))

    def predict(self, X: Any) -> NDArray[Any]:
        model, X = self._predicting(X)
        labels: NDArray[Any] = (
            model.predict(X) if len(self.classes_) > 2 else self.classes_.take(model.decision_function(X) > 0)
        )
        return labels

    def _learn_chunk(self, draft: Any, before: Learner, X: Any, y: Any, sample_weight: Any, classes: Any) -> Learner:
        """With the parameters as they are set now."""
        old = draft.perceptron
        metadata = draft.metadata
        gains = old.gains
        if self.class_weight != "balanced":
            by_class, gains = self._class_weights(classes, y)
            metadata.weighting = replace(metadata.weighting, by_class=by_class or {})
        new = replace(old, gains=gains, **self._rates(metadata, old.averages))
        if new != old or old.owes:
            self._validate_params()
            retuned = PerceptronLearner(new, metadata, draft.setup)
            if new.averages and new.shrinks == old.shrinks:
                retuned.import_state(draft.export_state())
            else:  # cumulative L1 starts afresh at each call
                retuned.load_table(draft.engine.table(averaged=False))
            draft = retuned
        return learn_chunk(draft, before, X, y, sample_weight, self.shuffle).learner

    def _prepare(
        self, X: Any, y: NDArray[Any], sample_weight: Any, classes: NDArray[Any], start: Weights, epochs: int
    ) -> Trainer:
        random = check_random_state(self.random_state)
        split = None
        if self.early_stopping:
            split = early_stopping_split(X, y, sample_weight, self.validation_fraction, random, classes)
        class_weight, gains = self._class_weights(classes, y)
        stall = None
        if self.tol is not None and self.early_stopping:
            stall = Stall(self.n_iter_no_change, name="validation_accuracy", tolerance=self.tol)
        elif self.tol is not None:
            stall = MistakesStall(self.n_iter_no_change, name="mistakes", tolerance=self.tol)
        options = self._options(
            X,
            sample_weight,
            random,
            epochs=epochs,
            batch_size=1,
            classes=classes,
            class_weight=class_weight,
            validation=split,
            initial_weights=start or None,
            callback=_report if self.verbose else None,
            stopping_rule=stall,
            centred=self.fit_intercept,
        )
        averages = stall is not None and epochs > 0

        def describe(metadata: Metadata, dtype: np.dtype[Any]) -> perceptron_rules.Perceptron:
            return perceptron_rules.Perceptron(
                inputs=X.shape[1],
                neurons=metadata.spec.outputs,
                sparse=metadata.sparse,
                rule="auto" if averages else "classic",
                multiclass="ovr",
                init="zeros",
                margin=float(np.finfo(dtype).tiny),  # so that a score of exactly 0 is wrong for either class
                gains=gains,
                persists=self.tol is None,
                **self._rates(metadata, averages),
            )

        [trainer] = assemble(PerceptronTwinBlueprint(describe), as_inputs(X), None, y, options)
        return trainer

    def _class_weights(
        self, classes: NDArray[Any], y: NDArray[Any]
    ) -> tuple[dict[Any, float] | None, tuple[float, ...]]:
        """For rows and for neurons: against the rest, a class's weight counts only in its own neuron."""
        if self.class_weight is None:
            return None, ()
        factors = compute_class_weight(self.class_weight, classes=classes, y=y).tolist()
        return (dict(zip(classes.tolist(), factors, strict=True)), ()) if len(classes) == 2 else (None, tuple(factors))

    def _rates(self, metadata: Metadata, averages: bool) -> dict[str, Any]:
        """scikit-learn decays the weights before it adds a row, and we after. A larger step makes up for that."""
        l1_share = {None: 0.0, "l2": 0.0, "l1": 1.0, "elasticnet": self.l1_ratio}[self.penalty]
        strength = 0.0 if self.penalty is None else self.eta0 * self.alpha
        share = strength * (1 - l1_share)
        decay = 1 - share if 1 - share > LEAST_DECAY else 1.0
        rate = self.eta0 * metadata.weighting.mean / decay
        return {
            "rate": rate,
            "bias_rate": decay if self.fit_intercept else 0.0,
            "l1": strength * l1_share / rate,
            "l2": share / rate,
            "owes": strength * l1_share > 0 and not averages,
        }

    def _shown(self) -> Weights:
        coef: Any = self.coef_
        return [(np.transpose(coef.toarray() if hasattr(coef, "toarray") else coef), self.intercept_)]

    def _fold(self) -> Weights:
        return self._model._versions.read(
            lambda learner: [tuple(array.astype(learner.setup.dtype, copy=False) for array in learner.weights()[0])]
        )

    def _unfold(self, learner: Learner, weights: Weights) -> Weights:
        return check_coefficients(learner, weights)


def _report(learner: Learner) -> None:
    mistakes = learner.metadata.history["mistakes"]
    print(f"-- Epoch {len(mistakes)}: {mistakes[-1]} mistakes")
