"""A checksum shows that a file is as it was written, not who wrote it. So all that a kernel will trust is checked."""

import math
from typing import Any, get_args

import numpy as np

from backjit.arguments import flag, float_type, one_of, real_number, whole_number
from backjit.data.folds import Fold
from backjit.descent import Descent
from backjit.learners.memory import Memory
from backjit.losses import Link
from backjit.network import make_network
from backjit.optimizers import LBFGS, Optimizer
from backjit.rules import RULES, Perceptron
from backjit.scaling import SCALINGS
from backjit.tables.features import Features

MOST_STEPS = 2**60


def check_model(plain: dict[str, Any]) -> None:
    dtype = float_type(plain["setup"]["dtype"])
    memory = Memory.from_plain(plain["memory"])
    _require(plain["setup"]["precision"] in (None, "bfloat16", "tf32"), "the precision")
    check_states = _check_perceptron if "perceptron" in plain else _check_network
    width = check_states(plain, memory, dtype, [plain["state"], *([memory.spare] if memory.spare else [])])
    _check_memory(memory, width)


def check_features(features: Any, members: list[dict[str, Any]]) -> None:
    """They are only ever NumPy's operands, but it would broadcast a wrong shape."""
    _require(isinstance(features, Features) and len(members) > 0, "the features")
    width = _count("inputs", features.inputs, 1)
    schema = features.schema
    encoder = features.encoder
    trend = features.trend
    numbers = 0
    if schema is not None:
        numbers = sum(column.numbers for column in schema.columns)
        categories = tuple(len(column.categories) for column in schema.categorical)
        _require(len(schema.columns) == width and encoder.categories == categories, "the columns")
        _require(all(isinstance(name, str | None) for each in schema.columns for name in each.categories), "a category")
        _check_array(encoder.ramp_counts, (numbers,), np.int64)
        _check_array(encoder.gaps, (len(encoder.gaps),), np.int64)
        _require((encoder.ramp_counts >= 0).all() and set(encoder.gaps.tolist()) <= set(range(numbers)), "the ramps")
        _check_array(encoder.numbers, (6, numbers), np.float64)
        _check_array(encoder.ramps, (3, sum(encoder.ramp_counts.tolist())), np.float64)
        real_number("softness", encoder.softness)
        width = encoder.width
    for member in members:
        check_model(member)
        _require(member["network"][:3:2] == members[0]["network"][:3:2] and member["network"][0] == width, "the nets")
        outputs = member["memory"]["meaning"]["outputs"]
        _require(outputs == members[0]["memory"]["meaning"]["outputs"], "the nets' outputs")
    if trend is not None:
        for array, shape in zip(
            vars(trend).values(), [(numbers,), (2, numbers), (numbers, outputs), (outputs,), (outputs,)], strict=True
        ):
            _check_array(array, shape, np.float64)


def _check_network(plain: dict[str, Any], memory: Memory, dtype: np.dtype[Any], states: list[Any]) -> int:
    inputs, layers, loss, picture = plain["network"]
    picture = tuple(_count("a length", length, 1) for length in picture)
    _require(not picture or math.prod(picture) == inputs, "the images' shape")
    network = make_network(_count("inputs", inputs, 1), layers, loss, picture)
    descent = Descent(**plain["descent"])
    _require(
        (network.widths[-1], network.objective.link) == (memory.meaning.outputs, memory.meaning.link), "the outputs"
    )
    _require(isinstance(descent.optimizer, Optimizer | LBFGS), "the optimiser")
    for name in ("l1", "l2", "plateau_cut"):
        real_number(name, getattr(descent, name))
    real_number("clip_norm", 1 if descent.clip_norm is None else descent.clip_norm, positive=True)
    for name, least in {"epoch_steps": 1, "total_steps": 0, "plateau_waited": 0, "loss_divisor": 1}.items():
        _count(name, getattr(descent, name), least)
    whole_number("seed", descent.seed, at_least=0)
    _require(isinstance(descent.plateau_best, float) and isinstance(descent.l2_per_row, bool), "the descent")
    for state in states:
        _count("steps", state["steps"])
        _require(len(state["planes"]) == descent.rule.states, "the optimiser's state")
        for plane in state["planes"]:
            for arrays, shapes in zip(plane, network.shapes, strict=True):
                for array, shape in zip(arrays, shapes, strict=True):
                    _check_array(array, shape, dtype)
    return network.inputs


def _check_perceptron(plain: dict[str, Any], memory: Memory, dtype: np.dtype[Any], states: list[Any]) -> int:
    perceptron = Perceptron(**plain["perceptron"])
    inputs = _count("inputs", perceptron.inputs, 1)
    neurons = _count("neurons", perceptron.neurons, 1)
    one_of("rule", perceptron.rule, RULES)
    one_of("multiclass", perceptron.multiclass, ["ovr", "joint"])
    flag("persists", perceptron.persists)
    _require(not flag("owes", perceptron.owes) or (perceptron.l1 and not perceptron.averages), "the penalty")
    _require(perceptron.sparse is memory.sparse and len(perceptron.gains) in (0, neurons), "the perceptron")
    _require((neurons, "classification") == (memory.meaning.outputs, memory.meaning.task), "the neurons")
    _require(memory.meaning.link == "identity" and memory.course.batch_size == 1, "the perceptron's course")
    for name in ("rate", "margin", "l1", "l2", "bias_rate"):
        real_number(name, getattr(perceptron, name))
    for gain in perceptron.gains:
        real_number("a gain", gain)
    for state in states:
        seen = _count("seen", state["seen"])
        _require(len(state["planes"]) == perceptron.planes and len(state) == 3, "the perceptron's state")
        for plane in state["planes"]:
            _check_array(plane, (inputs + 1, neurons), dtype)
        if (stamps := state["shrunk_to"]) is not None:
            _check_array(stamps, (inputs if perceptron.sparse and perceptron.shrinks else -1,), np.int64)
            _require(0 <= stamps.min() <= stamps.max() <= seen, "the penalties")
    return inputs


def _check_memory(memory: Memory, width: int) -> None:
    meaning = memory.meaning
    course = memory.course
    scaler = memory.scaler
    one_of("task", meaning.task, ["classification", "multilabel", "regression"])
    one_of("link", meaning.link, get_args(Link))
    _require(np.dtype(meaning.indicator).kind in "biuf", "the labels' type")
    if meaning.task == "regression":
        _require(meaning.classes is None, "the classes")
    else:
        count = max(2, _count("outputs", meaning.outputs, 1))
        _require(isinstance(meaning.classes, np.ndarray) and meaning.classes.shape == (count,), "the classes")
    _count("batch_size", 1 if course.batch_size is None else course.batch_size, 1)
    whole_number("seed", course.seed, at_least=0)
    for name, value in {"shuffle": course.shuffle, "sparse": memory.sparse, "converged": memory.converged}.items():
        flag(name, value)
    real_number("the weights' mean", memory.weighting.mean, positive=True)
    for weight in memory.weighting.by_class.values():
        real_number("a class's weight", weight)
    _require(memory.columns is None or len(set(memory.columns)) == width, "the columns")
    _require(all(type(x) in (int, float) for values in memory.history.values() for x in values[:]), "the history")
    if scaler is not None:
        one_of("scaling", scaler.kind, SCALINGS)
        _check_array(scaler.table, (4, width), np.float64)
        _require(
            _count("rows", scaler.rows) >= 0 and width % (_count("channels", scaler.channels) or 1) == 0, "the scaling"
        )
        flag("centred", scaler.centred)
    if memory.judging is not None:
        _count("since", memory.judging.since)
        _require(memory.judging.fold is None or isinstance(memory.judging.fold, Fold), "the validation")


def _count(name: str, value: Any, least: int = 0) -> int:
    _require(whole_number(name, value, least) < MOST_STEPS, name)
    return int(value)


def _check_array(array: Any, shape: tuple[int, ...], dtype: Any) -> None:
    fits = isinstance(array, np.ndarray) and array.shape == shape and array.dtype == dtype
    _require(fits and not np.isnan(array).any(), f"an array that should be {np.dtype(dtype)} of shape {shape}")


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} is not as it must be")
