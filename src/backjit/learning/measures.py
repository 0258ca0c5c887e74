"""What is measured after each epoch, to pick the best."""

import numbers
from collections.abc import Callable
from typing import Any

from backjit.data.dataset import Dataset, naming_bad_values
from backjit.data.folds import in_validation
from backjit.learning.learner import Learner
from backjit.learning.metrics import area_under_curve, score
from backjit.utils.communicator import Communicator

Measures = dict[str, Callable[[], float]]
"""By their names in the history. The last decides: higher is better, unless it is a loss."""


def training_measures(learner: Learner, data: Dataset, comm: Communicator) -> Measures:
    """For a training with no rows held out."""
    return {"accuracy": lambda: score(learner, data, comm)} if learner.traits.selects_by_accuracy else {}


def validation_measures(
    learner: Learner, rows: Dataset, metric: Any, as_model: Callable[[Learner], Any], comm: Communicator
) -> Measures:
    """The loss, if the model has one, and then the metric."""
    with in_validation():
        data = learner.prepare(rows)
    natural = "r2" if rows.spec.task == "regression" else "accuracy"

    def loss() -> float:
        with naming_bad_values(data, learner.setup.dtype):
            return float(comm.mean(learner.loss(data, data.kept) if len(data) else 0, data.target_count))

    measures: Measures = {f"validation_{learner.traits.loss_name}": loss} if learner.traits.has_loss else {}
    if rows.spec.task == "unsupervised" and metric is None:
        return measures
    if callable(metric):
        X, y = rows.as_given()

        def users_score() -> float:
            value = metric(as_model(learner.copy()), X, y) if len(y) else 0
            if not isinstance(value, numbers.Real) or value != value:
                raise ValueError(f"metric must return a number, but returned {value!r:.80}")
            return float(comm.mean(value, len(y)))

        return measures | {"validation_score": users_score}
    names = [natural, "loss"] if learner.traits.has_loss else [natural]
    names += [] if rows.spec.task == "regression" else ["auc"]
    if metric is not None and metric not in names:
        options = ", ".join(map(repr, names))
        raise ValueError(f"metric must be {options} or a function of (model, X, y) for this model, not {metric!r}")
    if metric == "auc":
        measures["validation_auc"] = lambda: area_under_curve(learner, data, comm)
    elif metric == natural or not measures:
        measures[f"validation_{natural}"] = lambda: score(learner, data, comm)
    return measures
