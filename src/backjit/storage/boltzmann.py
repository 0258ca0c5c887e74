"""The saved form of a Boltzmann machine, and of a stack of them."""

from itertools import pairwise
from typing import Any

from backjit.graph.boltzmann import Gibbs, Machine
from backjit.learning.boltzmann.learner import MachineLearner
from backjit.learning.boltzmann.stack import Stack
from backjit.optimizers import Optimizer
from backjit.storage.checks import require
from backjit.storage.keys import keys_of
from backjit.storage.metadata import read_metadata, read_setup, write_shared
from backjit.storage.networks import DESCENT, check_state

GIBBS = keys_of(Gibbs, "inputs", "chains", "visible", "method", "steps", "takes_any_values")


def write(learner: MachineLearner) -> dict[str, Any]:
    machine = {"units": learner.network.units, "gibbs": GIBBS.write(learner.network.gibbs)}
    return {**write_shared(learner), "machine": machine, "descent": DESCENT.write(learner.engine.descent)}


def _machine_of(saved: dict[str, Any]) -> Machine:
    return Machine.of(saved["machine"]["units"], GIBBS.read(saved["machine"]["gibbs"]))


def read(saved: dict[str, Any], device: str | None) -> MachineLearner:
    descent = DESCENT.read(saved["descent"])
    learner = MachineLearner(_machine_of(saved), descent, read_metadata(saved), read_setup(saved, device))
    learner.import_state(saved["state"])
    return learner


def check(saved: dict[str, Any]) -> None:
    machine = _machine_of(saved)
    metadata = read_metadata(saved)
    require((metadata.spec.task, metadata.spec.outputs) == ("unsupervised", 0), "the task")
    require(metadata.batching.batch_size == machine.gibbs.chains, "the number of chains")  # a row has a chain
    require(isinstance(saved["descent"]["optimizer"], Optimizer), "the optimiser")
    require(metadata.scaler is None or machine.gibbs.visible == "gaussian", "the scaling")
    check_state(saved, machine)


def write_stack(stack: Stack) -> dict[str, Any]:
    return {"machines": [write(learner) for learner in stack.learners]}


def read_stack(saved: dict[str, Any], device: str | None) -> Stack:
    return Stack(tuple(read(own, device) for own in saved["machines"]))


def check_stack(saved: dict[str, Any]) -> None:
    require(isinstance(saved["machines"], list) and saved["machines"], "the machines")
    for own in saved["machines"]:
        check(own)
    for below, above in pairwise(map(_machine_of, saved["machines"])):
        require((above.inputs, above.gibbs.visible) == (below.units, "binary"), "the machines' sizes")
