"""The options that every kind of training has."""

import secrets
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from backjit.data.chunks import Chunks
from backjit.devices import gpu_count
from backjit.graph.engines import Setup
from backjit.learning.checkpoints import Checkpoint
from backjit.learning.learner import Learner
from backjit.learning.metadata import Batching
from backjit.learning.stopping import StoppingRule
from backjit.scaling import Scaler
from backjit.utils.arguments import device_name, flag, float_type, one_of, whole_number
from backjit.utils.communicator import SINGLE_PROCESS, Communicator


def _as_it_is(learner: Learner) -> Learner:
    return learner


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingOptions:
    """Down to `callback`, these are the keywords of `train`, with its defaults. The assembly checks their values."""

    epochs: int | None = None
    batch_size: int | Literal["full"] = 128
    shuffle: bool = True
    seed: int | None = 0
    classes: Any = None
    sample_weight: Any = None
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None
    validation: Any = None
    patience: int | None = None
    metric: str | Callable[[Any, Any, Any], float] | None = None
    scaling: str | None = None
    restarts: int = 1
    rows: Any = None
    initial_weights: Sequence[Sequence[Any]] | None = None
    dtype: DTypeLike = "float32"
    precision: str | None = None
    threads: int | None = None
    device: str = "cpu"
    sync_every: int = 1
    checkpoint: Checkpoint | None = None
    callback: Callable[[Any], object] | None = None

    as_model: Callable[[Learner], Any] = _as_it_is
    """Makes what a callback or a metric is given, from a copy of the learner."""
    stopping_rule: StoppingRule | None = None
    least_fall: float = 0.0
    """L-BFGS stops when an iteration lowers the loss by no more than this share of it, or of 1."""
    centred: bool = True
    """Whether scaling centres the columns."""
    scaler: Scaler | None = None
    """That of the model which the starting weights come from. It is kept as it is."""
    chunks: Chunks | None = None
    """If X is a function. The arrays that go with these options are then those of its first chunk."""

    def make_setup(self, comm: Communicator = SINGLE_PROCESS) -> Setup:
        device = device_name(self.device)
        dtype = float_type(self.dtype)
        threads = None if self.threads is None else whole_number("threads", self.threads, at_least=1)
        if comm.size > 1:
            hosts = comm.gather(socket.gethostname())
            if device == "cuda":  # a host's ranks take its GPUs in turn
                device = f"cuda:{hosts[: comm.rank].count(hosts[comm.rank]) % gpu_count()}"
        if self.precision is not None:
            if dtype != np.float32:
                raise ValueError(
                    f"precision={self.precision!r} keeps float32 weights, so it cannot go with dtype='float64'"
                )
            one_of(f"precision on {device}", self.precision, ["bfloat16"] if device == "cpu" else ["bfloat16", "tf32"])
        return Setup(device, dtype, threads, self.precision)

    def make_batching(self, comm: Communicator = SINGLE_PROCESS) -> Batching:
        batch_size = None
        if not isinstance(self.batch_size, str):
            batch_size = whole_number("batch_size", self.batch_size, at_least=1)
        elif self.batch_size != "full":
            raise ValueError(f"batch_size must be a whole number or 'full', not {self.batch_size!r}")
        return Batching(batch_size, flag("shuffle", self.shuffle), seed_for(self.seed, comm))


def seed_for(seed: object, comm: Communicator) -> int:
    """None draws a fresh one, which all ranks share."""
    return comm.gather(secrets.randbits(64))[0] if seed is None else whole_number("seed", seed, at_least=0)
