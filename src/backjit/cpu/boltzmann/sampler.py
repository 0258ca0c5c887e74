"""Long runs of Gibbs sampling from a trained machine: for samples, and for annealed importance sampling."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.compiler.randomness import layer_key
from backjit.cpu.boltzmann.sampling import CpuSampling
from backjit.cpu.calls import Call, Inputs, Job
from backjit.cpu.kernels import boltzmann
from backjit.cpu.lowering.workspace import Workspace
from backjit.cpu.machine import SLICE_BYTES, SLICE_ROWS, TILE_ROWS
from backjit.cpu.memory import address, as_matrix
from backjit.cpu.packing import PackedParameters
from backjit.cpu.planning import Source
from backjit.cpu.program import Program
from backjit.graph.boltzmann import DREAM, Machine
from backjit.graph.descent import Descent
from backjit.graph.engines import Setup
from backjit.graph.parameters import Weights
from backjit.optimizers import SGD


def anneal(
    machine: Machine, weights: Weights, setup: Setup, chains: int, coldness: NDArray[np.float64], seed: int
) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """Take chains through a Gibbs step at each coldness. Returns their visible units, and their log weights.

    At a coldness of 0, which must come first, the units are independent and have the base biases. At 1 they are the
    machine's. The mean of the weights is the ratio of the last partition function to the first (Neal, 2001).
    """
    parameters = PackedParameters(machine, setup.dtype, states=1)
    parameters.pack(parameters.optimizer_state[0], weights)
    fitting = SLICE_BYTES // (3 * (machine.inputs + machine.units) * setup.dtype.itemsize)
    slice_rows = min(chains, max(TILE_ROWS, min(SLICE_ROWS, fitting)))
    workspace = Workspace(machine, Descent(SGD()), parameters, Source(setup.dtype, None), slice_rows, False, None)

    table = workspace.array((len(coldness), 2), setup.dtype)
    table[:, 0] = coldness
    table[1:, 1] = coldness[:-1]
    sampling = CpuSampling(workspace, machine)
    sampling.coldness = as_matrix(table)
    sampling.base = parameters.matrix(machine.graph.nodes[-1], "base_bias", address(parameters.optimizer_state))
    dream = sampling.side(sampling.visible, DREAM)
    totals = sampling.side(sampling.hidden, DREAM)
    weigh = boltzmann.Weigh(
        dream, totals, sampling.biases, sampling.base, sampling.coldness, machine.inputs, machine.units
    )
    sampling.up(DREAM)
    sampling.by_rows(Call(boltzmann.weigh(workspace.real), weigh))
    sampling.draw_hidden(DREAM, layer_key(seed, 2), keeps=False)
    sampling.dream(layer_key(seed, 3))
    stepping = Program(workspace.plan(sampling.take_phases(), 2 * machine.inputs * machine.units), setup.threads)
    writing = Program(workspace.plan([[workspace.write("values", dream, machine.inputs, "identity")]], 0), threads=1)

    visible = np.empty((chains, machine.inputs), setup.dtype)
    log_weights = np.zeros(chains)
    for group, start in enumerate(range(0, chains, slice_rows)):
        rows = min(slice_rows, chains - start)
        job = Job(rows, rows, Inputs(0), address(log_weights[start:]), steps_done=group * len(coldness))
        stepping.run(job, epochs=len(coldness))
        writing.run(job._replace(results=address(visible[start:])))
    return visible, log_weights
