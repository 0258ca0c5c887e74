"""The GPU's engine for a Boltzmann machine. It is a network's, with another chain of launches for learning."""

from typing import Any, cast

from backjit.activations import identity
from backjit.compiler.randomness import layer_key
from backjit.cuda.buffers import blocks_for
from backjit.cuda.card import Launch
from backjit.cuda.chains import Learning, room_for
from backjit.cuda.kernels import boltzmann
from backjit.cuda.kernels.dense import BACKWARD, FORWARD, UPDATE
from backjit.cuda.kernels.rows import Job, Source
from backjit.cuda.kernels.stage import Stage
from backjit.cuda.lowering.base import Room
from backjit.cuda.lowering.products import Product
from backjit.cuda.network_engine import CudaNetwork
from backjit.cuda.programs import Net, Program
from backjit.cuda.tuning import TUNING
from backjit.graph.boltzmann import DATA, DREAM, Machine, Sampling
from backjit.graph.step import Step


class Contrasting(Learning, Sampling):
    """A step of contrastive divergence, or only its loss if the step has no gradients."""

    def __init__(self, net: Net, source: Source, step: Step, room: Room) -> None:
        super().__init__(net, source, False, step, room)
        self._machine = machine = cast(Machine, net.network)
        hidden_node, gibbs_node = machine.graph.nodes
        biases, chains = (net.layout.table(gibbs_node, name).start for name in ("visible_bias", "chains"))
        self._places = boltzmann.Places(layer_key(net.descent.seed, 0), biases, chains)
        layer = self._workspace.addresses(hidden_node.input, hidden_node.output, hidden_node)
        input_pitch = net.layout.buffers(1)[0][0].pitch
        visible_size = 2 * room.rows * input_pitch
        hidden_size = 2 * room.rows * layer.output_pitch
        self._pairs = layer._replace(
            values=0, input_pitch=input_pitch, outputs=visible_size, deltas=visible_size + hidden_size
        )
        self._arrays = self._arrays._replace(buffers=net.card.empty(visible_size + 2 * hidden_size, source.real))
        self._moves: list[Launch] = []

    def up(self, *sides: int) -> None:
        size = self.slice_rows, self._machine.units, self._machine.inputs + 1
        for side in sides:
            self._multiply(Product(boltzmann.up_operands, FORWARD, identity, size), self._side(side))

    def draw_hidden(self, side: int, key: int, keeps: bool) -> None:
        self._set_states(side, key, recalls=False, keeps=keeps)

    def recall(self) -> None:
        self._set_states(DREAM, 0, recalls=True, keeps=False)

    def dream(self, key: int) -> None:
        size = self.slice_rows, self._machine.inputs, self._machine.units
        draw = self._source.real, self._machine.gibbs.units.draw
        product = Product(boltzmann.dream_operands, BACKWARD, draw, size, self._places._replace(key=key))
        self._multiply(product, self._side(DREAM))

    def _plan(self, job: Job) -> list[Launch]:
        machine = self._machine
        learns = bool(self._step.gradients)
        is_sparse = self._source.columns is not None
        pairs = self._arrays.stage(self._pairs)
        self._moves = [self._gather(self._side(DATA), job, 0 if is_sparse else self.slice_rows)]
        if is_sparse:
            spread = boltzmann.spread(self._source, TUNING.block)
            self._stride(spread, self.slice_rows * machine.inputs, self._side(DATA), job)
        if learns:
            self.run_chains(machine.gibbs, self._net.descent.seed)
        else:
            self.up(DATA)
        contrast = boltzmann.contrast(self._source, machine.gibbs.units, TUNING.warp)
        picks = machine.gibbs.picks(learns)
        arguments = pairs, job, self._net.optimizer_state, self._places, picks, int(learns), self.results.array
        self._moves.append(Launch(contrast, self.slice_rows, arguments))
        if learns:
            size = machine.inputs + 1, machine.units, 2 * self.slice_rows
            of_deltas = self._arrays.stage(self._pairs._replace(deltas=self._pairs.outputs))
            self._multiply(Product(boltzmann.pair_operands, UPDATE, self._net.descent.rule, size), of_deltas)
            of_biases = boltzmann.visible_gradient(self._source, TUNING.block)
            self._stride(of_biases, machine.inputs, pairs, job, self.gradient, self._places)
        return self._moves + self._update(self._step, self.results.array)

    def _side(self, side: int) -> Stage:
        """One whose rows are the data's, or the dream's."""
        pairs = self._pairs
        own = pairs._replace(
            values=pairs.values + side * pairs.input_pitch,
            input_pitch=2 * pairs.input_pitch,
            outputs=pairs.outputs + side * pairs.output_pitch,
            output_pitch=2 * pairs.output_pitch,
        )
        return self._arrays.stage(own)

    def _set_states(self, side: int, key: int, recalls: bool, keeps: bool) -> None:
        kernel = boltzmann.set_states(self._source.real, TUNING.block)
        arguments = self._net.optimizer_state, self._places._replace(key=key), int(recalls), int(keeps)
        self._stride(kernel, self.slice_rows * self._machine.units, self._side(side), *arguments)

    def _multiply(self, product: Product, stage: Stage) -> None:
        parameters = self._arrays.parameters(self._net, applies=bool(self._step.fused))
        self._moves += product.launches(self._net, self._arrays, stage, parameters)

    def _stride(self, kernel: Any, numbers: int, *arguments: Any) -> None:
        self._moves.append(Launch(kernel, blocks_for(self._card, numbers), arguments))


class CudaMachine(CudaNetwork):
    def _learning_program(self, source: Source, labelled: bool, step: Step, batch_size: int) -> Program:
        room = room_for(self.net, source._replace(columns=None), batch_size, step.mode)  # dreams are dense
        return Contrasting(self.net, source, step, room)
