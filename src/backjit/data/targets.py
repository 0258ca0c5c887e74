"""`y`: what a model's outputs stand for, and the targets that follow from that."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from backjit.data.arrays import as_finite, first_true, place
from backjit.data.labels import as_labels, class_numbers, find_classes
from backjit.errors import TooFewClassesError
from backjit.losses import Link
from backjit.utils.communicator import SINGLE_PROCESS, Communicator

MOST_CLASSES = 2**24
"""Kernels hold a class's number in a float32."""


@dataclass(frozen=True, eq=False)
class TargetSpec:
    """What the outputs stand for. With two classes and one output, that output stands for the second class."""

    task: Literal["classification", "multilabel", "regression", "unsupervised"]
    link: Link
    outputs: int
    classes: NDArray[Any] | None = None
    indicator: str = "int64"  # the dtype in which multilabel predictions go back

    @cached_property
    def picks_best(self) -> bool:
        """Whether a prediction is the class with the highest of several scores."""
        return self.task == "classification" and self.outputs > 1

    @property
    def has_probabilities(self) -> bool:
        return self.link in ("softmax", "sigmoid")

    def targets(self, y: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        """Class numbers as int32 (rows,), or wanted predictions as floats (rows, outputs)."""
        if self.task == "classification" and not _is_table(y):
            assert self.classes is not None
            return class_numbers(as_labels("y", y), self.classes)
        table = as_finite("y", y, dtype).reshape(len(y), math.prod(y.shape[1:]))
        if table.shape[1] != self.outputs:
            raise ValueError(f"y has {table.shape[1]} columns, but the last layer has {self.outputs} units")
        if self.link == "exp" and table.min() < 0:
            index = first_true(table < 0)
            raise ValueError(
                f"{place('y', index)} is {table[index]}, but loss='poisson' needs counts, which are not negative"
            )
        if self.link not in ("identity", "exp"):
            _require_probabilities(table, sum_to_one=self.link == "softmax")
        return table

    def by_output(self, targets: NDArray[Any]) -> NDArray[Any]:
        """(rows, outputs), from either form that `targets` gives. A lone output stands for the second class."""
        if targets.ndim == 2:
            return targets
        wanted: NDArray[Any] = targets[:, None] == (np.array([1]) if self.outputs == 1 else np.arange(self.outputs))
        return wanted

    def decode(self, predictions: NDArray[Any]) -> NDArray[Any]:
        """Class numbers, a yes or no for each label, or regressed numbers, in the form that `y` had."""
        if self.classes is None:
            return predictions[:, 0] if predictions.shape[1] == 1 else predictions
        return predictions.astype(self.indicator) if self.task == "multilabel" else self.classes.take(predictions)

    def with_classes_of(self, y: NDArray[Any]) -> "TargetSpec":
        """This spec, or one with an output for each class if `y` has new ones."""
        if self.task != "classification" or _is_table(y):
            return self
        assert self.classes is not None
        found = find_classes(as_labels("y", y))
        known = set(self.classes.tolist())
        if known.issuperset(found.tolist()):
            return self
        if (found.dtype.kind in "biuf") != (self.classes.dtype.kind in "biuf"):
            raise ValueError(
                f"y has labels such as {found.item(0)!r}, but the classes are like {self.classes.item(0)!r}"
            )
        classes = find_classes(np.concatenate([self.classes, found]))
        with np.errstate(all="ignore"):
            if (narrowed := classes.astype(self.classes.dtype)).tolist() == classes.tolist():
                classes = narrowed
        return TargetSpec(self.task, "softmax" if self.link == "sigmoid" else self.link, len(classes), classes)

    def with_room_for(self, y: NDArray[Any]) -> "TargetSpec":
        """For scoring: labels that the model does not know are numbered after its own, and so count as wrong."""
        if (wider := self.with_classes_of(y)) is self or self.classes is None or wider.classes is None:
            return self
        known = set(self.classes.tolist())
        unknown = wider.classes[[label not in known for label in wider.classes.tolist()]]
        return replace(self, classes=np.concatenate([self.classes, unknown]))


NO_TARGETS = TargetSpec("unsupervised", "identity", 0)
"""For rows that are only predicted from, and for models that learn without `y`."""


def find_target_spec(
    y: NDArray[Any], link: Link, outputs: int, classes: Any, comm: Communicator = SINGLE_PROCESS
) -> TargetSpec:
    """Work out the task from the loss's link, the shape of `y`, and the user's `classes`."""
    if link == "exp" and classes is not None:
        raise ValueError("loss='poisson' regresses counts, so it takes no classes")
    if link in ("identity", "exp") and classes is None:
        return TargetSpec("regression", link, outputs)
    comm.require_same("whether y has several columns", _is_table(y))
    if outputs > MOST_CLASSES:
        raise ValueError(f"the last layer has {outputs} units, but a classifier may have at most {MOST_CLASSES}")
    if _is_table(y):
        names = np.arange(y.shape[1]) if classes is None else as_labels("classes", classes)
        if len(names) != y.shape[1] or len(find_classes(names)) != len(names):
            raise ValueError(f"classes must name each of the {y.shape[1]} columns of y once, but is {names!r:.200}")
        if link in ("sigmoid", "sign"):
            return TargetSpec(
                "multilabel", link, outputs, names.copy(), y.dtype.name if y.dtype.kind in "biuf" else "int64"
            )
        return TargetSpec("classification", link, outputs, names.copy())
    source = "y" if classes is None else "classes"
    found = classes_of(source, y if classes is None else classes, comm)
    count = len(found)
    if link == "sigmoid" and count > 2:
        raise ValueError(
            f"{source} has {count} classes and the last layer has {outputs} units, but binary cross-entropy takes "
            "2 classes, or a column of 0 and 1 for each label: use loss='cross_entropy'"
        )
    fitting = (1,) if link == "sigmoid" else (count, 1) if link != "softmax" and count == 2 else (count,)
    if outputs not in fitting:
        advice = f"end in Dense({fitting[0]})"
        if link == "softmax" and outputs > count:
            advice += ", or name all the classes with classes="
        elif link == "softmax" and count == 2:
            advice += ", or use loss='binary_cross_entropy'"
        error = TooFewClassesError if outputs > count and classes is None else ValueError
        raise error(f"the last layer has {outputs} units, but {source} has {count} classes: {advice}")
    return TargetSpec("classification", link, outputs, found)


def classes_of(name: str, value: Any, comm: Communicator = SINGLE_PROCESS) -> NDArray[Any]:
    """The two or more classes among some labels, sorted."""
    labels = as_labels(name, value)
    classes = find_classes(labels) if len(labels) else labels
    if comm.size > 1:
        comm.require_same("whether the labels are numbers", classes.dtype.kind in "biuf")
        classes = find_classes(np.concatenate(comm.gather(classes)))
    if len(classes) < 2:
        advice = ": name the others in `classes`" if name == "y" else ""
        error = TooFewClassesError if name == "y" else ValueError
        raise error(f"{name} has only one class or none, {classes.tolist()}, but a classifier needs two{advice}")
    return classes


def require_one_label(y: NDArray[Any]) -> None:
    if _is_table(y):
        raise ValueError(f"y must have one label for each row, but its shape is {y.shape}")


def _is_table(y: NDArray[Any]) -> bool:
    return y.ndim == 2 and y.shape[1] > 1


def _require_probabilities(table: NDArray[Any], sum_to_one: bool) -> None:
    if table.min() < 0 or table.max() > 1:
        index = first_true((table < 0) | (table > 1))
        raise ValueError(f"{place('y', index)} is {table[index]}, but this loss needs targets from 0 to 1")
    if sum_to_one and (off := np.abs((sums := table.sum(axis=1)) - 1) > 1e-3).any():
        index = first_true(off)
        raise ValueError(
            f"{place('y', index)} sums to {sums[index]}, but soft targets must sum to 1. "
            "For several labels a row, use loss='binary_cross_entropy'"
        )
