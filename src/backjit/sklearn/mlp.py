"""`MLPClassifier` and `MLPRegressor`."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metaestimators import available_if

from backjit.data.inputs import as_inputs
from backjit.data.targets import classes_of
from backjit.graph.descent import Descent
from backjit.graph.network import Network
from backjit.graph.parameters import Weights
from backjit.layers import Dense, Dropout, Layer
from backjit.learning.assembly import assemble
from backjit.learning.lbfgs import LbfgsTrainer
from backjit.learning.learner import Learner
from backjit.learning.network_learner import NetworkLearner
from backjit.learning.online import learn_chunk
from backjit.learning.progress import Progress
from backjit.learning.trainer import Trainer
from backjit.model import Model
from backjit.optimizers import LBFGS, Optimizer, Rate
from backjit.scaling import Scaler
from backjit.sklearn.base import (
    ADDED_CONSTRAINTS,
    Twin,
    all_or_nothing,
    check_targets,
    early_stopping_split,
    stream_classes,
)
from backjit.sklearn.blueprints import MlpBlueprint
from backjit.sklearn.folding import absorb_targets, fold, scale_targets, unfold
from backjit.sklearn.solvers import BoldLBFGS, CoastingSGD, InverseScaling, PlainAdam
from backjit.training.stalls import SlowingStall, Stall
from backjit.utils.limits import require_memory
from backjit.utils.notices import warn

MLP_CONSTRAINTS = ADDED_CONSTRAINTS | {
    "dropout": [Interval(Real, 0, 1, closed="left")],
    "class_weight": [StrOptions({"balanced"}), dict, None],
}
OUT_ACTIVATIONS = {"softmax": "softmax", "sigmoid": "logistic", "identity": "identity", "exp": "exp"}


@dataclass(repr=False, eq=False)
class _MLP(Twin):
    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    _: KW_ONLY
    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    scaling: str | None = "standard"
    class_weight: Any = None
    dropout: float = 0.0
    device: str = "cpu"
    threads: int | None = None

    _coefficient_names = "coefs_", "intercepts_"
    _validate_params: ClassVar[Any]
    if TYPE_CHECKING:  # what fitting sets
        _stall: Any = field(init=False)
        _targets: Scaler | None = field(init=False)
        t_: int = field(init=False)
        best_loss_: float | None = field(init=False)

    @cached_property
    def coefs_(self) -> list[NDArray[Any]]:
        return [W.copy() for W, _ in self._folded]

    @cached_property
    def intercepts_(self) -> list[NDArray[Any]]:
        return [b.copy() for _, b in self._folded]

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._validate_params()
        warm = self.warm_start and hasattr(self, "coefs_")
        X = self._check_rows(X, reset=not warm)
        y = check_targets(self, y, self._classifies)
        trainer, targets, stall = self._prepare(
            X, y, sample_weight, self._classes_for_fit(y, warm), warm, self.max_iter
        )
        history = trainer.run(Progress(None)).metadata.history
        self._adopt(trainer, targets, stall, warm)
        self.n_iter_ = trainer.epochs_done
        if isinstance(trainer, LbfgsTrainer):
            self.loss_ = float(trainer.result.fun)
            if not trainer.result.success:
                reason = "max_iter was reached" if trainer.is_over else trainer.result.message
                message = f"lbfgs failed to converge after {self.n_iter_} iteration(s): {reason}"
                warn(message, ConvergenceWarning)
            return self
        self._note_epochs(history["loss"], len(trainer.data), history.get(self._stall.name))
        if not trainer.has_converged:
            message = f"Maximum iterations ({self.max_iter}) reached and the optimization hasn't converged yet."
            warn(f"Stochastic Optimizer: {message}", ConvergenceWarning)
        return self

    def _is_stochastic(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit is only available for stochastic optimizers. lbfgs is not stochastic.")
        return True

    def _partial_fit(self, X: Any, y: NDArray[Any], sample_weight: Any, classes: NDArray[Any] | None) -> Self:
        if self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        if "_model" not in vars(self):
            self._validate_params()
            warm = "coefs_" in vars(self)
            X = self._check_rows(X, reset=True)
            self._adopt(*self._prepare(X, y, sample_weight, classes, warm, epochs=0), warm=False)
        model, X = self._predicting(X)
        targets = self._targets and self._targets_after(X, y, sample_weight, self._targets.copy())
        losses: list[float] = []
        model._versions.change(self._learn_chunk, X, scale_targets(targets, y), sample_weight, losses)
        self._targets = targets
        self.n_iter_ = 1
        self._keep(model)
        if losses:
            self._note_epochs(losses, len(y))
        return self

    def _learn_chunk(self, draft: Any, before: Learner, X: Any, y: Any, weights: Any, losses: list[float]) -> Learner:
        """Adds the chunk's loss to `losses`, if it has one."""
        learner: Learner = self._retuned(draft)
        learner, loss, _ = learn_chunk(
            learner, before if learner is draft else learner.copy(), X, y, weights, self.shuffle
        )
        if self._stall is None or self._stall.name != "loss":
            self._stall = self._make_stall("loss")
        if loss is not None:
            losses.append(loss / learner.traits.loss_divisor)
            learner.metadata.history["loss"] = losses.copy()
            self._stall.ends(learner, 1, len(y))
        return learner

    # From parameters to training.

    @property
    def _classifies(self) -> bool:
        return isinstance(self, MLPClassifier)

    def _classes_for_fit(self, y: NDArray[Any], warm: bool) -> NDArray[Any] | None:
        return None

    def _loss_and_outputs(self, y: NDArray[Any], classes: NDArray[Any] | None) -> tuple[str, int]:
        raise NotImplementedError

    def _targets_after(self, X: Any, y: NDArray[Any], sample_weight: Any, scaler: Scaler | None) -> Scaler | None:
        """The targets' scaling, once it has seen these."""
        return None

    def _prepare(
        self, X: Any, y: NDArray[Any], sample_weight: Any, classes: NDArray[Any] | None, warm: bool, epochs: int
    ) -> tuple[Trainer, Scaler | None, Stall | None]:
        """The trainer, the scaling of its targets, and its stopping rule."""
        random = check_random_state(self.random_state)
        searches = self.solver == "lbfgs"
        loss, outputs = self._loss_and_outputs(y, classes)
        network = Network(X.shape[1], (*self._hidden_layers(), Dense(outputs)), loss)
        start = self._shown() if warm else self._glorot(network, random)
        targets = self._targets_after(X, y, sample_weight, None)
        y = scale_targets(targets, y)
        split = None
        metric = None
        if self.early_stopping and not searches:
            split = early_stopping_split(X, y, sample_weight, self.validation_fraction, random, classes)
            metric = "accuracy" if self._classifies else "r2"
        stall = None if searches else self._make_stall(f"validation_{metric}" if metric else "loss")
        options = self._options(
            X,
            sample_weight,
            random,
            epochs=epochs,
            batch_size="full" if searches else self._batch_rows,
            classes=classes,
            class_weight=self.class_weight,
            validation=split,
            metric=metric,
            initial_weights=start,
            callback=_report if self.verbose else None,
            stopping_rule=stall,
            least_fall=1e7 * np.finfo(float).eps,  # SciPy's default, which scikit-learn keeps
        )
        rate: Rate = self.learning_rate_init
        if self._schedule == "invscaling":  # the blueprint fills in the rows of an epoch
            rate = InverseScaling(self.learning_rate_init, self.power_t, 0, getattr(self, "t_", 0) if warm else 0)
        descent = Descent(
            self._optimizer_at(rate), l2=self.alpha, l2_per_row=True, loss_divisor=outputs if loss == "squared" else 1
        )
        [trainer] = assemble(MlpBlueprint(network, descent, targets, warm), as_inputs(X), None, y, options)
        if epochs and not searches and isinstance(self.batch_size, int) and self.batch_size > trainer.rows:
            warn("Got `batch_size` larger than sample size. It is going to be clipped")
        return trainer, targets, stall

    def _hidden_layers(self) -> list[Layer]:
        sizes = list(self.hidden_layer_sizes) if np.iterable(self.hidden_layer_sizes) else [self.hidden_layer_sizes]
        if any(size <= 0 for size in sizes):
            raise ValueError(f"hidden_layer_sizes must be > 0, got {sizes}.")
        activation = "sigmoid" if self.activation == "logistic" else self.activation
        dropout: list[Layer] = [Dropout(self.dropout)] if self.dropout else []
        return [layer for size in sizes for layer in (Dense(size, activation), *dropout)]

    def _glorot(self, network: Network, random: np.random.RandomState) -> Weights:
        require_memory(16 * sum(a * b for a, b in pairwise(network.widths)), f"layers of widths {network.widths}")
        spread = 2 if self.activation == "logistic" else 6
        weights: Weights = []
        for weight, bias in network.parameters:
            bound = np.sqrt(spread / sum(weight.shape))
            weights.append((random.uniform(-bound, bound, weight.shape), random.uniform(-bound, bound, bias.shape)))
        return weights

    @property
    def _schedule(self) -> str:
        return self.learning_rate if self.solver == "sgd" else "constant"

    def _optimizer_at(self, rate: Rate) -> Optimizer | LBFGS:
        if self.solver == "lbfgs":
            return BoldLBFGS(tolerance=self.tol, evaluations=self.max_fun)
        if self.solver == "sgd":
            return CoastingSGD(rate, self.momentum, self.nesterovs_momentum)
        return PlainAdam(rate, betas=(self.beta_1, self.beta_2), eps=self.epsilon)

    def _make_stall(self, name: str) -> Stall:
        if self._schedule == "adaptive":
            return SlowingStall(self.n_iter_no_change + 1, name=name, tolerance=self.tol, rate=self.learning_rate_init)
        return Stall(self.n_iter_no_change + 1, name=name, tolerance=self.tol)

    def _retuned(self, learner: NetworkLearner) -> NetworkLearner:
        """With the parameters as they are set now."""
        slowing = (self.t_ + 1) ** self.power_t if self._schedule == "invscaling" else 1
        optimizer = self._optimizer_at(self.learning_rate_init / slowing)
        old = learner.engine
        l2 = self.alpha / learner.metadata.weighting.mean
        network = replace(old.network, layers=(*self._hidden_layers(), old.network.layers[-1]))
        if not isinstance(self.class_weight, str):
            learner.metadata.weighting = replace(learner.metadata.weighting, by_class=dict(self.class_weight or {}))
        if (type(optimizer), l2, network) == (type(old.descent.optimizer), old.descent.l2, old.network):
            old.descent = replace(old.descent, optimizer=optimizer)
        else:
            self._validate_params()
            if network.parameters != old.network.parameters:
                raise ValueError("hidden_layer_sizes has changed since the model was made: call fit to start afresh")
            descent = replace(old.descent, optimizer=optimizer, l2=l2)
            learner = NetworkLearner(network, descent, learner.metadata, learner.setup)
            same_rule = descent.rule == old.descent.rule
            learner.engine.load(*(old.state() if same_rule else [old.weights()]))
            learner.engine.steps = old.steps if same_rule else 0
        learner.metadata.batching = replace(learner.metadata.batching, batch_size=self._batch_rows)
        return learner

    @property
    def _batch_rows(self) -> int:
        return 200 if self.batch_size == "auto" else int(self.batch_size)

    # From training to attributes.

    def _adopt(self, trainer: Trainer, targets: Scaler | None, stall: Stall | None, warm: bool) -> None:
        self._keep(Model(trainer.learner))
        self._targets = targets
        self._stall = stall
        spec = trainer.learner.metadata.spec
        self.n_outputs_ = spec.outputs
        self.out_activation_ = OUT_ACTIVATIONS[spec.link]
        self.n_layers_ = len(trainer.learner.traits.parameters) + 1
        if spec.classes is not None:
            self.classes_ = spec.classes.copy()
        if not warm or not hasattr(self, "t_"):
            self.t_ = 0
            for name in ("loss_curve_", "validation_scores_", "best_loss_", "best_validation_score_"):
                vars(self).pop(name, None)

    def _note_epochs(self, losses: list[float], rows: int, scores: list[float] | None = None) -> None:
        self.loss_ = losses[-1]
        self.t_ = self.t_ + rows * len(losses)
        vars(self).setdefault("loss_curve_", []).extend(losses)
        if self._stall.name == "loss":
            self.best_loss_ = self._stall.best
            self.validation_scores_ = None
            self.best_validation_score_ = None
        else:
            self.validation_scores_ = (vars(self).get("validation_scores_") or []) + (scores or [])
            self.best_loss_ = None
            self.best_validation_score_ = -self._stall.best

    def _shown(self) -> Weights:
        return list(zip(self.coefs_, self.intercepts_, strict=True))

    def _fold(self) -> Weights:
        return self._model._versions.read(fold, self._targets)

    def _unfold(self, learner: Learner, weights: Weights) -> Weights:
        return unfold(learner, self._targets, weights)


@dataclass(repr=False, eq=False)
class MLPClassifier(_MLP, neural_network.MLPClassifier):
    """scikit-learn's `MLPClassifier`, with `scaling`, `class_weight`, `dropout`, `device` and `threads` added."""

    loss: ClassVar[str] = "log_loss"
    _parameter_constraints: ClassVar[Any] = neural_network.MLPClassifier._parameter_constraints | MLP_CONSTRAINTS

    @available_if(_MLP._is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        y = check_targets(self, y, classifies=True)
        return self._partial_fit(X, y, sample_weight, stream_classes(getattr(self, "classes_", None), classes, y))

    def predict(self, X: Any) -> NDArray[Any]:
        return Model.predict(*self._predicting(X))

    def predict_proba(self, X: Any) -> NDArray[Any]:
        return Model.predict_proba(*self._predicting(X))

    def _classes_for_fit(self, y: NDArray[Any], warm: bool) -> NDArray[Any] | None:
        classes = np.arange(y.shape[1]) if y.ndim == 2 else classes_of("y", y)
        if warm and set(classes.tolist()) != set((known := getattr(self, "classes_", classes)).tolist()):
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous call to fit. "
                f"Previously got {known}, `y` has {classes}"
            )
        return classes

    def _loss_and_outputs(self, y: NDArray[Any], classes: Any) -> tuple[str, int]:
        if y.ndim == 2:
            if not np.isin(y, (0, 1)).all():
                raise ValueError("y has several columns, so it must hold only 0 and 1: a yes or no for each label")
            return "binary_cross_entropy", y.shape[1]
        return ("cross_entropy", len(classes)) if len(classes) > 2 else ("binary_cross_entropy", 1)


@dataclass(repr=False, eq=False)
class _Loss:
    """It comes first among the regressor's parameters."""

    loss: str = "squared_error"


@dataclass(repr=False, eq=False)
class MLPRegressor(_MLP, _Loss, neural_network.MLPRegressor):
    """scikit-learn's `MLPRegressor`, with `scaling`, `dropout`, `device` and `threads` added.

    `scaling` applies to the targets too. `class_weight` must stay None.
    """

    _parameter_constraints: ClassVar[Any] = (
        neural_network.MLPRegressor._parameter_constraints | MLP_CONSTRAINTS | {"class_weight": [None]}
    )

    @available_if(_MLP._is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._partial_fit(X, check_targets(self, y, classifies=False), sample_weight, None)

    def predict(self, X: Any) -> NDArray[Any]:
        answers = Model.predict(*self._predicting(X))
        return answers if self._targets is None else self._targets.unscale(answers).astype(answers.dtype, copy=False)

    def _loss_and_outputs(self, y: NDArray[Any], classes: Any) -> tuple[str, int]:
        return "poisson" if self.loss == "poisson" else "squared", y.shape[1] if y.ndim == 2 else 1

    def _targets_after(self, X: Any, y: NDArray[Any], sample_weight: Any, scaler: Scaler | None) -> Scaler | None:
        if (scaler is None and self.scaling is None) or (scaler is not None and scaler.is_settled):
            return scaler
        loss, outputs = self._loss_and_outputs(y, None)
        return absorb_targets(
            scaler or Scaler.blank("standard", outputs, loss != "poisson"), X.shape[0], y, sample_weight
        )


def _report(learner: Learner) -> None:
    history = learner.metadata.history
    print(f"Iteration {len(history['loss'])}, loss = {history['loss'][-1]:.8f}")
    for name in history.keys() & {"validation_accuracy", "validation_r2"}:
        print(f"Validation score: {history[name][-1]:f}")
