"""Laying out the entries of a perceptron."""

from dataclasses import replace

import numpy as np

from backjit.compiled.entries import LearnerEntries
from backjit.cpu.calls import Call, Callee, words
from backjit.cpu.entries import perceptrons
from backjit.cpu.entries.requests import InlinedEntry
from backjit.cpu.memory import address
from backjit.cpu.perceptron.engine import CpuPerceptron
from backjit.cpu.perceptron.planning import variant_of
from backjit.graph.engines import PerceptronState
from backjit.learning.learner import Learner
from backjit.learning.perceptron_learner import PerceptronLearner


class PerceptronEntries(LearnerEntries):
    def __init__(self, learner: PerceptronLearner) -> None:
        learner = _for_dense_rows(learner) if learner.perceptron.sparse else learner
        super().__init__(learner)
        assert isinstance(learner.engine, CpuPerceptron)
        self._perceptron = learner.perceptron
        self._neurons = learner.engine.memory.neurons()
        self._first_step = learner.engine.steps
        variant = variant_of(self._perceptron, columns=None)
        self.inlined_update = InlinedEntry(perceptrons.update, perceptrons.Update, (self.real, variant))

    def forward(self) -> Callee:
        return self.callee(Call(perceptrons.forward(self.real, self._perceptron.averages), self._scorer()))

    def jacobian(self) -> Callee:
        return self.callee(Call(perceptrons.jacobian(self.real, self._perceptron.averages), self._scorer()))

    def update(self) -> Callee:
        arguments = perceptrons.Update(self._scorer(), self.settling(), self.classes())
        return Callee(0, address(self.constants(words(arguments), np.int64)))  # the caller brings the code

    def state(self) -> Learner:
        learner = super().state()
        learner.metadata.converged &= learner.engine.steps == self._first_step
        return learner

    def _scorer(self) -> perceptrons.Scorer:
        return perceptrons.Scorer(self.reader(), self._neurons, address(self.array((2, self.outputs), self.dtype)))


def _for_dense_rows(learner: PerceptronLearner) -> PerceptronLearner:
    """The same perceptron, with every penalty that it owed paid."""
    engine = learner.engine
    scaler = learner.metadata.scaler
    metadata = replace(learner.metadata.copy(), sparse=False, scaler=scaler and scaler.settled_copy(), other_state=None)
    dense = PerceptronLearner(replace(learner.perceptron, sparse=False), metadata, learner.setup)
    latest = engine.table(averaged=False).astype(np.float64)
    sums = (latest - engine.table()) * engine.steps
    dense.engine.load(PerceptronState([latest, sums][: learner.perceptron.tables], engine.steps))
    return dense
