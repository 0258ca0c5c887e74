"""The task that `y` and the keywords ask for, where that is clear."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.arrays import as_array, as_numbers, require_finite
from backjit.data.sparse import is_sparse
from backjit.data.targets import TargetSpec, classes_of, find_target_spec
from backjit.losses import LossChoice, loss_of
from backjit.tables.categories import refuse_variants
from backjit.tables.cells import NEARLY_ALL
from backjit.tables.text import DECIMAL, looks_like_an_amount
from backjit.utils.arguments import one_of
from backjit.utils.communicator import Communicator

TASKS = ("auto", "classification", "regression", "multilabel")
MOST_LABELS = 1000
MANY_LABELS = 50
FEW_LABELS = 10
ROWS_PER_LABEL = 5
RAREST_CLASS = 1 / 20
"""Counts thin out as they grow. Class numbers are taken not to, past this share of the commonest."""


def is_categorical(y: Any) -> bool:
    dtype = next(iter(y.dtypes), "") if hasattr(y, "columns") else getattr(y, "dtype", "")
    return str(dtype).lower().startswith(("categor", "enum"))


def find_task(y: NDArray[Any], comm: Communicator) -> str:
    """Whole numbers may be classes, ratings or counts, so they are taken for one only in the plain cases."""
    text = y.dtype.kind in "USTb" or (y.dtype.kind == "O" and any(isinstance(label, str | bytes) for label in y.flat))
    if any(comm.gather(text)) and y.ndim == 1:
        _require_labels(y, comm)
        return "classification"
    require_finite("y", y := as_numbers("y", y), np.dtype(np.float64))
    parts: list[Any] = comm.gather(np.unique(y, return_counts=True) if (y == np.floor(y.astype(float))).all() else None)
    if any(part is None for part in parts):
        return "regression"
    values, places = np.unique(np.concatenate([values for values, _ in parts]).astype(float), return_inverse=True)
    counts = np.bincount(places, np.concatenate([counts for _, counts in parts]))
    if y.ndim == 2:
        if not set(values.tolist()) <= {0, 1}:
            return "regression"
        if not all(comm.gather(bool((y.sum(axis=1) == 1).all()))):
            return "multilabel"
        raise ValueError("y has one 1 in each row: pass task='classification' for classes, or task='multilabel'")
    span = values[-1] - values[0] + 1
    even = counts.min() >= max(2, RAREST_CLASS * counts.max())
    if len(values) <= 2 or (values[0] == 0 and span == len(values) <= MOST_LABELS and even):
        return "classification"
    if len(values) <= FEW_LABELS and span > FEW_LABELS * len(values) and even and len(set(np.diff(values))) > 1:
        return "classification"
    are_numbered = values[0] in (0, 1) and span * NEARLY_ALL <= len(values)
    could_be_labels = len(values) <= MOST_LABELS and counts.sum() >= ROWS_PER_LABEL * len(values)
    if len(values) > MANY_LABELS and not could_be_labels and not (are_numbered and counts.sum() >= 2 * len(values)):
        return "regression"
    raise ValueError(
        f"y holds {len(values)} whole numbers from {values[0]:g} to {values[-1]:g}, which could be labels or amounts: "
        "pass task='classification' or task='regression'"
    )


def _require_labels(y: NDArray[Any], comm: Communicator) -> None:
    """Amounts that were read as text would each become a class."""
    texts = sorted(set().union(*comm.gather({label for label in y.tolist() if isinstance(label, str)})))
    amounts = [text for text in texts if DECIMAL.fullmatch(text) or looks_like_an_amount(text)]
    rows = comm.total(len(y))
    fractions = len(amounts) > NEARLY_ALL * len(texts) and not all(map(str.isdigit, amounts))
    if len(texts) > MANY_LABELS and (fractions or len(texts) > rows / 2):
        raise ValueError(
            f"y holds {len(texts):,} different texts in {rows:,} rows, such as {texts[0]!r:.80}: "
            "convert it to numbers to regress, or pass task='classification'"
        )


def as_targets(y: Any) -> NDArray[Any]:
    targets = as_array("y", y.toarray() if is_sparse(y) else y)
    return targets[:, 0] if targets.shape[1:] == (1,) else targets


def task_of(task: str, loss: LossChoice | None, classes: Any, categorical: bool, dimensions: int) -> str:
    """What is known before the values of `y` are seen."""
    if one_of("task", task, TASKS) != "auto":
        return task
    link = None if loss is None else loss_of(loss).link
    if link in ("identity", "exp") and classes is None:
        return "regression"
    if link == "softmax" or (dimensions == 1 and (link or categorical or classes is not None)):
        return "classification"
    return "auto" if link is None else "multilabel"


def spec_for_task(task: str, loss: LossChoice | None, classes: Any, comm: Communicator, y: NDArray[Any]) -> TargetSpec:
    task = find_task(y, comm) if task == "auto" else task
    outputs = y.shape[1] if y.ndim == 2 else 1
    if task == "multilabel" and y.ndim == 1:
        raise ValueError(f"task='multilabel' needs a column of 0 and 1 for each label, but the shape of y is {y.shape}")
    link = loss and loss_of(loss).link
    if task == "regression" and (classes is not None or link not in (None, "identity", "exp")):
        raise ValueError(f"task='regression' does not go with loss={loss!r} and classes={classes!r:.80}")
    if task == "classification" and y.ndim == 1:
        if classes is None:
            refuse_variants((classes := classes_of("y", y, comm)).tolist())
        classes = classes_of("classes", classes)
        outputs = 1 if len(classes) == 2 and loss != "cross_entropy" else len(classes)
    spec = find_target_spec(y, loss_of(loss or usual_loss(task, outputs)).link, outputs, classes)
    if spec.task != task:
        raise ValueError(f"task={task!r} does not go with loss={loss!r}")
    return spec


def usual_loss(task: str, outputs: int) -> str:
    if task == "regression":
        return "squared"
    return "cross_entropy" if task == "classification" and outputs > 1 else "binary_cross_entropy"
