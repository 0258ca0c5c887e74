"""`Perceptron`."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import NDArray
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, compute_class_weight

from backjit import rules
from backjit.data.inputs import as_inputs
from backjit.data.targets import classes_of
from backjit.learners.base import Learner
from backjit.learners.memory import Memory
from backjit.learners.perceptron import PerceptronLearner
from backjit.model import Model
from backjit.network import Weights
from backjit.sklearn.base import (
    ADDED_CONSTRAINTS,
    Twin,
    all_or_nothing,
    check_targets,
    early_stopping_split,
    stream_classes,
)
from backjit.training.epochs import Training
from backjit.training.fitting import check_weights, gather_material, make_course
from backjit.training.perceptron import perceptron_meaning
from backjit.training.progress import Progress
from backjit.training.stalls import MistakesStall, Stall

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
        start = Weights()
        if self.warm_start and hasattr(self, "coef_"):
            W, b = self._shown()[0]
            coef_init = W.T if coef_init is None else coef_init
            intercept_init = b if intercept_init is None else intercept_init
        if coef_init is not None or intercept_init is not None:
            neurons = 1 if len(classes) == 2 else len(classes)
            W = np.zeros((X.shape[1], neurons)) if coef_init is None else np.atleast_2d(coef_init).T
            start = [(W, np.zeros(neurons) if intercept_init is None else np.atleast_1d(intercept_init))]
        training = self._prepare(X, y, sample_weight, classes, start, self.max_iter)
        self._keep(training.run(Progress(None)))
        self.classes_ = classes
        self.n_iter_ = training.done
        self.t_ = 1.0 + training.done * len(y)
        if self.tol is not None and not training.model.converged:
            message = "Maximum number of iteration reached before convergence. Consider increasing max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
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
            self._keep(self._prepare(X, y, sample_weight, classes, start, epochs=0).model)
            self.classes_ = classes
            self.t_ = 1.0
        model, X = self._answering(X)
        learner = cast(PerceptronLearner, model._learner)
        old = learner.engine.perceptron
        gains = old.gains
        memory = learner.memory
        if self.class_weight != "balanced":
            by_class, gains = self._class_weights(classes, y)
            memory.weighting = replace(memory.weighting, by_class=by_class or {})
        if (new := replace(old, gains=gains, **self._rates(learner.memory, old.averages))) != old or old.owes:
            self._validate_params()
            state = learner.state()
            latest = learner.engine.table(averaged=False)
            learner = PerceptronLearner(new, learner.memory, learner.setup)
            if new.averages and new.shrinks == old.shrinks:
                learner.put(state)
            else:  # cumulative L1 starts afresh at each call
                learner.take(latest)
            self._keep(Model(learner))
        self._stream.learn(X, y, sample_weight, self.shuffle)
        self._keep(self._model)
        self.n_iter_ = 1
        self.t_ = self.t_ + len(y)
        return self

    def decision_function(self, X: Any) -> NDArray[Any]:
        return Model.decision_function(*self._answering(X))

    def predict(self, X: Any) -> NDArray[Any]:
        model, X = self._answering(X)
        labels: NDArray[Any] = (
            model.predict(X) if len(self.classes_) > 2 else self.classes_.take(model.decision_function(X) > 0)
        )
        return labels

    def _prepare(
        self, X: Any, y: NDArray[Any], sample_weight: Any, classes: NDArray[Any], start: Weights, epochs: int
    ) -> Training:
        random = check_random_state(self.random_state)
        setup = self._setup(X)
        split = None
        if self.early_stopping:
            split = early_stopping_split(X, y, sample_weight, self.validation_fraction, random, classes)
        class_weight, gains = self._class_weights(classes, y)
        material = gather_material(
            as_inputs(X),
            None,
            y,
            partial(perceptron_meaning, classes=classes),
            make_course(1, self.shuffle, int(random.randint(2**31))),
            setup.dtype,
            sample_weight=sample_weight,
            class_weight=class_weight,
            scaling=self.scaling,
            centred=self.fit_intercept,
            validation=split,
        )
        memory = material.memory
        rows = len(material.training)
        stall = None
        if self.tol is not None and self.early_stopping:
            stall = Stall("validation_accuracy", self.tol, self.n_iter_no_change)
        elif self.tol is not None:
            stall = MistakesStall("mistakes", self.tol, self.n_iter_no_change, rows=rows)
        averages = stall is not None and epochs > 0
        perceptron = rules.Perceptron(
            inputs=X.shape[1],
            neurons=memory.meaning.outputs,
            sparse=memory.sparse,
            rule="auto" if averages else "classic",
            multiclass="ovr",
            init="zeros",
            margin=float(np.finfo(setup.dtype).tiny),  # so that a score of exactly 0 is wrong for either class
            gains=gains,
            persists=self.tol is None,
            **self._rates(memory, averages),
        )
        learner = PerceptronLearner(perceptron, memory, setup)
        begun = self._unfold(learner, start) if start else None
        return Training(
            learner, learner.prepared(material.training), material.held_out, begun,
            epochs=epochs, stall=stall, callback=_report if self.verbose else None,
        )  # fmt: skip

    def _class_weights(
        self, classes: NDArray[Any], y: NDArray[Any]
    ) -> tuple[dict[Any, float] | None, tuple[float, ...]]:
        """For rows and for neurons: against the rest, a class's weight counts only in its own neuron."""
        if self.class_weight is None:
            return None, ()
        factors = compute_class_weight(self.class_weight, classes=classes, y=y).tolist()
        return (dict(zip(classes.tolist(), factors, strict=True)), ()) if len(classes) == 2 else (None, tuple(factors))

    def _rates(self, memory: Memory, averages: bool) -> dict[str, Any]:
        """scikit-learn decays the weights before it adds a row, and we after. A larger step makes up for that."""
        l1_share = {None: 0.0, "l2": 0.0, "l1": 1.0, "elasticnet": self.l1_ratio}[self.penalty]
        strength = self.eta0 * self.alpha * (self.penalty is not None)
        share = strength * (1 - l1_share)
        decay = 1 - share if 1 - share > LEAST_DECAY else 1.0
        rate = self.eta0 * memory.weighting.mean / decay
        return {
            "rate": rate,
            "bias_rate": decay * self.fit_intercept,
            "l1": strength * l1_share / rate,
            "l2": share / rate,
            "owes": strength * l1_share > 0 and not averages,
        }

    def _shown(self) -> Weights:
        coef: Any = self.coef_
        return [(np.transpose(coef.toarray() if hasattr(coef, "toarray") else coef), self.intercept_)]

    def _fold(self) -> Weights:
        return [tuple(array.astype(self._model._learner.dtype, copy=False) for array in self._model.weights[0])]

    def _unfold(self, learner: Learner, weights: Weights) -> Weights:
        neurons = learner.memory.meaning.outputs
        shapes = [((learner.width, neurons), (neurons,))]
        return check_weights(weights, list(shapes), np.dtype(np.float64), "coef_.T and intercept_") or []


def _report(model: Model) -> None:
    print(f"-- Epoch {len(model.history['mistakes'])}: {model.history['mistakes'][-1]} mistakes")
