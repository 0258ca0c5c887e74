"""Which engine to make. The GPU's package is imported only when it is asked for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.boltzmann.engine import CpuMachine
from backjit.cpu.network.engine import CpuNetwork
from backjit.cpu.network.sequence_engine import CpuSequenceNetwork
from backjit.cpu.perceptron.engine import CpuPerceptron
from backjit.data.gpu_arrays import GpuRows
from backjit.devices.protocols import NetworkEngine, PerceptronEngine
from backjit.graph.descent import Descent
from backjit.graph.engines import EpochJob, Setup
from backjit.graph.network import Network
from backjit.graph.perceptron_rules import Perceptron


def network_engine(network: Network, descent: Descent, setup: Setup) -> NetworkEngine:
    if setup.device == "cpu":
        return (CpuSequenceNetwork if network.sequence_form else CpuNetwork)(network, descent, setup)
    from backjit.cuda.network_engine import CudaNetwork
    from backjit.cuda.sequence_engine import CudaSequenceNetwork

    return (CudaSequenceNetwork if network.sequence_form else CudaNetwork)(network, descent, setup)


def machine_engine(machine: Network, descent: Descent, setup: Setup) -> NetworkEngine:
    """For a `graph.boltzmann.Machine`."""
    if setup.device == "cpu":
        return CpuMachine(machine, descent, setup)
    from backjit.cuda.boltzmann_engine import CudaMachine

    return CudaMachine(machine, descent, setup)


def perceptron_engine(perceptron: Perceptron, setup: Setup) -> PerceptronEngine:
    if setup.device == "cpu":
        return CpuPerceptron(perceptron, setup)
    from backjit.cuda.perceptron_engine import CudaPerceptron

    return CudaPerceptron(perceptron, setup)


def learn_together(jobs: list[EpochJob]) -> list[EpochJob]:
    """Run in one grid those of a GPU's jobs that can share one, and return the others untouched."""
    from backjit.cuda.grids import learn_in_grids

    return learn_in_grids(jobs)


def gpu_count() -> int:
    from backjit.cuda.card import count_cards

    return count_cards()


def _fetch_rows(X: GpuRows, rows: NDArray[np.int64]) -> NDArray[Any]:
    from backjit.cuda.feed import fetch_rows

    return fetch_rows(X, rows)


GpuRows.fetch = _fetch_rows
