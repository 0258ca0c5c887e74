"""A perceptron's saved form."""

from typing import Any

import numpy as np

from backjit.graph.perceptron_rules import RULES, Perceptron
from backjit.learning.perceptron_learner import PerceptronLearner
from backjit.storage.checks import check_array, check_count, require
from backjit.storage.keys import keys_of
from backjit.storage.metadata import check_shared, read_metadata, read_setup, saved_states, write_shared
from backjit.utils.arguments import flag, one_of, real_number

PERCEPTRON = keys_of(
    Perceptron,
    *("inputs", "neurons", "sparse", "rule", "multiclass", "init", "rate", "margin", "l1", "l2"),
    *("bias_rate", "gains", "persists", "owes"),
)


def write(learner: PerceptronLearner) -> dict[str, Any]:
    return {**write_shared(learner), "perceptron": PERCEPTRON.write(learner.perceptron)}


def read(saved: dict[str, Any], device: str | None) -> PerceptronLearner:
    learner = PerceptronLearner(PERCEPTRON.read(saved["perceptron"]), read_metadata(saved), read_setup(saved, device))
    learner.import_state(saved["state"])
    return learner


def check(saved: dict[str, Any]) -> None:
    setup = read_setup(saved, "cpu")
    metadata = read_metadata(saved)
    perceptron = PERCEPTRON.read(saved["perceptron"])
    inputs = check_count("inputs", perceptron.inputs, 1)
    neurons = check_count("neurons", perceptron.neurons, 1)
    one_of("rule", perceptron.rule, RULES)
    one_of("multiclass", perceptron.multiclass, ["ovr", "joint"])
    flag("persists", perceptron.persists)
    require(not flag("owes", perceptron.owes) or (perceptron.l1 and not perceptron.averages), "the penalty")
    require(perceptron.sparse is metadata.sparse and len(perceptron.gains) in (0, neurons), "the perceptron")
    require((neurons, "classification") == (metadata.spec.outputs, metadata.spec.task), "the neurons")
    require(metadata.spec.link == "identity" and metadata.batching.batch_size == 1, "the perceptron's batches")
    for name in ("rate", "margin", "l1", "l2", "bias_rate"):
        real_number(name, getattr(perceptron, name))
    for gain in perceptron.gains:
        real_number("a gain", gain)
    for state in saved_states(saved):
        seen = check_count("seen", state["seen"])
        require(len(state["planes"]) == perceptron.tables and len(state) == 3, "the perceptron's state")
        for table in state["planes"]:
            check_array(table, (inputs + 1, neurons), setup.dtype)
        if (shrunk_to := state["shrunk_to"]) is not None:
            require(perceptron.sparse and perceptron.shrinks, "the penalties")
            check_array(shrunk_to, (inputs,), np.int64)
            require(0 <= shrunk_to.min() <= shrunk_to.max() <= seen, "the penalties")
    check_shared(setup, metadata, inputs)
