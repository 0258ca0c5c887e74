"""From sample and class weights to the factor on each row's loss."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset, of_rows
from backjit.utils.arguments import real_number
from backjit.utils.communicator import SINGLE_PROCESS, Communicator


@dataclass(frozen=True)
class Weighting:
    """A row's factor is its sample weight times its class's weight, over `mean`. A stream keeps that of its start."""

    by_class: dict[Any, float] = field(default_factory=dict)
    mean: float = 1.0

    def of_classes(self, classes: NDArray[Any]) -> NDArray[np.float64]:
        return np.array([self.by_class.get(label, 1.0) for label in classes.tolist()])

    def apply(self, data: Dataset, dtype: np.dtype[Any]) -> Dataset:
        """The data as a device takes it."""
        weights = self._raw(data)
        if weights is None and self.mean == 1:
            return data
        weights = np.ones(len(data.targets)) if weights is None else weights
        with np.errstate(over="ignore"):
            factors = (weights / self.mean).astype(dtype, copy=False)
        if not np.isfinite(factors).all():
            raise ValueError(f"sample_weight reaches {weights.max():g}, too far above training's mean of {self.mean:g}")
        used = of_rows(replace(data, row_weights=weights).mean_weights(), data.kept) > 0
        return replace(data, row_weights=factors, kept=data.kept if used.all() else data.rows_at(np.flatnonzero(used)))

    def centred_on(self, data: Dataset, comm: Communicator = SINGLE_PROCESS) -> "Weighting":
        """With the mean that gives these rows' factors a mean of 1."""
        if (weights := of_rows(self._raw(data), data.kept_targets)) is None:
            return replace(self, mean=1.0)
        if not (largest := max(comm.gather(weights.max(initial=0)))):
            raise ValueError("class_weight leaves every row with a weight of zero")
        total, count = comm.total(np.array([(weights / largest).sum(), np.count_nonzero(weights)]))
        return replace(self, mean=float(largest * (total / count)))

    def _raw(self, data: Dataset) -> NDArray[np.float64] | None:
        if not self.by_class or data.spec.classes is None:
            return data.row_weights
        if not data.labelled:
            raise ValueError("class_weight needs one label for each row: use sample_weight instead")
        weights: NDArray[np.float64] = self.of_classes(data.spec.classes)[data.targets]
        return weights if data.row_weights is None else weights * data.row_weights


def find_weighting(data: Dataset, class_weight: Any = None, comm: Communicator = SINGLE_PROCESS) -> Weighting:
    return Weighting({} if class_weight is None else _class_weights(class_weight, data, comm)).centred_on(data, comm)


def _class_weights(value: Any, data: Dataset, comm: Communicator) -> dict[Any, float]:
    if data.spec.classes is None or not data.labelled:
        raise ValueError("class_weight needs one label for each row: use sample_weight instead")
    classes = data.spec.classes.tolist()
    if isinstance(value, Mapping):
        known = set(classes)
        unknown = [label for label in value if label not in known]
        # A fold may lack a class. But if a class is also left unnamed, one is more likely a slip for the other.
        if unknown and known - value.keys():
            raise ValueError(f"class_weight names {unknown!r:.200}, but the classes are {classes!r:.200}")
        return {label: real_number(f"class_weight[{label!r}]", value.get(label, 1)) for label in classes + unknown}
    if not (isinstance(value, str) and value == "balanced"):
        raise ValueError(f"class_weight must be a dict from label to weight, or 'balanced', not {value!r:.80}")
    weights = of_rows(data.row_weights, data.kept_targets)
    weights = None if weights is None else weights / max(comm.gather(weights.max()))
    totals = comm.total(np.bincount(of_rows(data.targets, data.kept_targets), weights, minlength=len(classes))).tolist()
    usual = sum(totals) / np.count_nonzero(totals)
    return {label: float(usual / total) if total else 1.0 for label, total in zip(classes, totals, strict=True)}
