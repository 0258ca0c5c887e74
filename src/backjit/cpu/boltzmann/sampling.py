"""The moves of Gibbs sampling, as calls."""

from itertools import groupby
from operator import itemgetter

from backjit.cpu.calls import Call
from backjit.cpu.kernels import boltzmann, boltzmann_products
from backjit.cpu.lowering.workspace import Workspace
from backjit.cpu.machine import FEWEST_BLOCK_INPUTS, MOST_BLOCKS, STRIP_DEPTH, STRIP_VECTORS, TILE_ROWS
from backjit.cpu.memory import address
from backjit.cpu.simd.vectors import Matrix
from backjit.cpu.sizes import padded, parts
from backjit.graph.boltzmann import DREAM, Machine, Sampling, draw_binary

NARROWEST_STRIP = 4
"""In vectors. With so many zeros, it need not hide all of its latency."""


class CpuSampling(Sampling):
    """Each move adds calls, which `take_phases` hands over."""

    def __init__(self, workspace: Workspace, machine: Machine) -> None:
        self._calls: list[tuple[int, Call]] = []  # each with the blocks that it shares out
        self._workspace = workspace
        self._machine = machine
        self._real = workspace.real
        hidden_node, gibbs_node = machine.graph.nodes
        state = address(workspace.parameters.optimizer_state)
        self.weights = workspace.parameters.matrix(hidden_node, "weight", state)
        self.biases = workspace.parameters.matrix(gibbs_node, "visible_bias", state)
        self._chains = workspace.parameters.matrix(gibbs_node, "chains", state)._replace(pitch=machine.units)

        fitting = max(1, min(MOST_BLOCKS, machine.inputs // FEWEST_BLOCK_INPUTS))
        self._blocks = 1 << (fitting.bit_length() - 1)  # a power of two suits most numbers of threads
        rows = padded(workspace.slice_rows, TILE_ROWS) + workspace.lanes + STRIP_DEPTH // 8  # a strip reads ahead
        self.visible = workspace.buffer(machine.inputs, 2 * rows)
        self.hidden = workspace.buffer(machine.units, 2 * rows * self._blocks)
        self._block_stride = 2 * rows * self.hidden.pitch
        self._states = workspace.buffer(machine.units, rows)
        self.hidden_mask = workspace.mask(machine.units)
        self._visible_mask = workspace.mask(machine.inputs)
        widest = max(machine.inputs, machine.units)
        self._zeros = workspace.buffer(widest, rows=1)
        self.base = self._zeros
        self.coldness = workspace.constants([1])._replace(pitch=0)
        """This and `base` are as in `boltzmann.Draw`. Only annealing changes them."""
        workspace.need_scratch(2 * padded(widest, workspace.lanes))
        workspace.need_scratch(boltzmann_products.scratch_numbers(workspace.slice_rows, workspace.lanes))

    def by_rows(self, call: Call) -> None:
        self._calls.append((1, call))

    def take_phases(self) -> list[list[Call]]:
        """Calls that share out the work in another way must wait for those before them."""
        calls, self._calls = self._calls, []
        return [[call for _, call in own] for _, own in groupby(calls, itemgetter(0))]

    def side(self, pairs: Matrix, side: int) -> Matrix:
        """The data's rows of a buffer of pairs, or the dream's."""
        return Matrix(pairs.address + side * pairs.pitch * self._workspace.dtype.itemsize, 2 * pairs.pitch)

    def may_skip(self, width: int) -> bool:
        """Whether a product whose result is this wide should look for zeros."""
        return min(STRIP_VECTORS, parts(width, self._workspace.lanes)) >= NARROWEST_STRIP

    def up(self, *sides: int) -> None:
        buffers = self.visible, self.hidden
        visible, hidden = buffers if len(sides) == 2 else (self.side(pairs, *sides) for pairs in buffers)
        product = self._product(visible, hidden, self._machine.units)._replace(rows_each=len(sides))
        self._calls.append((self._blocks, Call(boltzmann_products.up(self._real), product)))
        self.by_rows(Call(boltzmann_products.add_blocks(self._real), product))

    def draw_hidden(self, side: int, key: int, keeps: bool) -> None:
        arguments = boltzmann.Draw(
            totals=self.side(self.hidden, side),
            biases=self._zeros,
            base=self._zeros,
            coldness=self.coldness,
            mask=self.hidden_mask,
            target=self._states,
            width=self._machine.units,
            blocks=1,
            key=key,
        )
        self.by_rows(Call(boltzmann.draw(self._real, draw_binary), arguments))
        if keeps:
            self._exchange(keeps=True)

    def recall(self) -> None:
        self._exchange(keeps=False)

    def dream(self, key: int) -> None:
        machine = self._machine
        dream = self.side(self.visible, DREAM)
        product = self._product(dream, self._states, machine.inputs)
        arguments = boltzmann.Draw(
            totals=dream,
            biases=self.biases,
            base=self.base,
            coldness=self.coldness,
            mask=self._visible_mask,
            target=dream,
            width=machine.inputs,
            blocks=self._blocks,
            key=key,
        )
        self._calls.append((self._blocks, Call(boltzmann_products.down(self._real), product)))
        self._calls.append((self._blocks, Call(boltzmann.draw(self._real, machine.gibbs.units.draw), arguments)))

    def _product(self, visible: Matrix, hidden: Matrix, width: int) -> boltzmann_products.Product:
        sizes = self._machine.inputs, self._machine.units, self._blocks, self._block_stride
        return boltzmann_products.Product(visible, hidden, self.weights, *sizes, 1, self.may_skip(width))

    def _exchange(self, keeps: bool) -> None:
        arguments = boltzmann.Chains(self._states, self._chains, self._machine.units, keeps)
        self.by_rows(Call(boltzmann.exchange(self._real), arguments))
