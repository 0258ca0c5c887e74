"""The saved form of what every kind of learner has: its setup and its metadata."""

from copy import deepcopy
from typing import Any, get_args

import numpy as np

from backjit.data.folds import Fold
from backjit.data.targets import TargetSpec
from backjit.data.weighting import Weighting
from backjit.graph.engines import Setup
from backjit.learning.learner import Learner
from backjit.learning.metadata import Batching, Metadata, Selection
from backjit.losses import Link
from backjit.scaling import SCALINGS, Scaler
from backjit.storage.checks import check_array, check_count, require
from backjit.storage.keys import keys_of
from backjit.utils.arguments import flag, float_type, one_of, real_number, whole_number

METADATA = keys_of(
    Metadata,
    *("columns", "scaler", "weighting", "sparse", "history", "converged", "origin"),
    meaning="spec",
    course="batching",
    judging="selection",
    spare="other_state",
    quiet="made_no_change",
)
PARTS = {
    "meaning": keys_of(TargetSpec, "task", "link", "outputs", "classes", "indicator"),
    "scaler": keys_of(Scaler, "kind", "table", "rows", "centred", "channels"),
    "weighting": keys_of(Weighting, "by_class", "mean"),
    "course": keys_of(Batching, "batch_size", "shuffle", "seed"),
    "judging": keys_of(
        Selection, "fold", "brings_rows", "metric", "patience", "since", "patient_from", "steps", "shows_best"
    ),
}
FOLD = keys_of(Fold, "share", "seed", "number")


def write_shared(learner: Learner) -> dict[str, Any]:
    """It shares no array with the learner that a later change could reach."""
    setup = learner.setup
    metadata = learner.metadata.copy()
    if metadata.selection is None or metadata.selection.steps != learner.engine.steps:
        metadata.other_state = None
    saved = METADATA.write(metadata)
    saved["history"] = {name: np.array(values) for name, values in metadata.history.items()}
    for key, keys in PARTS.items():
        if saved[key] is not None:
            saved[key] = keys.write(saved[key])
    if metadata.selection and metadata.selection.fold:
        saved["judging"]["fold"] = FOLD.write(metadata.selection.fold)
    where = {"device": setup.device, "dtype": setup.dtype.name, "threads": setup.threads, "precision": setup.precision}
    return {"setup": where, "memory": saved, "state": learner.export_state()}


def read_setup(saved: dict[str, Any], device: str | None) -> Setup:
    """On this device, or else on the one that it was on. A file names neither a device nor threads."""
    where = saved["setup"]
    return Setup(device or where["device"], float_type(where["dtype"]), where.get("threads"), where["precision"])


def read_metadata(saved: dict[str, Any]) -> Metadata:
    parts = dict(saved["memory"])
    parts["history"] = {name: np.asarray(values).tolist() for name, values in parts["history"].items()}
    if parts["judging"] and parts["judging"]["fold"]:
        parts["judging"] = parts["judging"] | {"fold": FOLD.read(parts["judging"]["fold"])}
    for key, keys in PARTS.items():
        if parts[key] is not None:
            parts[key] = keys.read(deepcopy(parts[key]))  # the arrays may be read-only maps
    metadata: Metadata = METADATA.read(parts)
    return metadata


def saved_states(saved: dict[str, Any]) -> list[Any]:
    """The engine's, and any other epoch's."""
    other = saved["memory"]["spare"]
    return [saved["state"]] if other is None else [saved["state"], other]


def check_shared(setup: Setup, metadata: Metadata, width: int) -> None:
    spec = metadata.spec
    batching = metadata.batching
    require(setup.precision in (None, "bfloat16", "tf32") and setup.threads is None, "the setup")
    one_of("task", spec.task, ["classification", "multilabel", "regression", "unsupervised"])
    one_of("link", spec.link, get_args(Link.__value__))
    require(np.dtype(spec.indicator).kind in "biuf", "the labels' type")
    if spec.task in ("classification", "multilabel"):
        count = max(2, check_count("outputs", spec.outputs, 1))
        require(isinstance(spec.classes, np.ndarray) and spec.classes.shape == (count,), "the classes")
    else:
        require(spec.classes is None, "the classes")
    check_count("batch_size", 1 if batching.batch_size is None else batching.batch_size, 1)
    whole_number("seed", batching.seed, at_least=0)
    flag("shuffle", batching.shuffle)
    flag("sparse", metadata.sparse)
    flag("converged", metadata.converged)
    real_number("the weights' mean", metadata.weighting.mean, positive=True)
    for weight in metadata.weighting.by_class.values():
        real_number("a class's weight", weight)
    require(metadata.columns is None or len(set(metadata.columns)) == width, "the columns")
    require(all(type(x) in (int, float) for values in metadata.history.values() for x in values[:]), "the history")
    if (scaler := metadata.scaler) is not None:
        one_of("scaling", scaler.kind, SCALINGS)
        check_array(scaler.table, (4, width), np.float64)
        check_count("rows", scaler.rows)
        require(width % (check_count("channels", scaler.channels) or 1) == 0, "the scaling")
        flag("centred", scaler.centred)
    if metadata.selection is not None:
        check_count("since", metadata.selection.since)
        require(metadata.selection.fold is None or isinstance(metadata.selection.fold, Fold), "the validation")
