"""A communicator of MPI ranks. Nothing else imports mpi4py."""

from typing import Any, NamedTuple

from mpi4py import MPI
from numpy.typing import NDArray

from backjit.errors import DeviceError, DivergenceError
from backjit.utils.communicator import Communicator

PASSED_ON = (ValueError, TypeError, DivergenceError, DeviceError, OSError, MemoryError, KeyboardInterrupt)
"""Other ranks raise these kinds of error as they are, and any other as a `RuntimeError`."""


class _Failure(NamedTuple):
    kind: type[BaseException]
    message: str


class MpiCommunicator(Communicator):
    """A rank that fails makes one last `gather`, which meets the next that the others make."""

    def __init__(self, comm: Any) -> None:
        if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
            raise TypeError(f"comm must be an mpi4py communicator, such as MPI.COMM_WORLD, not {comm!r:.80}")
        self._comm = comm
        self.size = comm.size
        self.rank = comm.rank
        self._failure: _Failure | None = None

    def gather[Item](self, item: Item) -> list[Item]:
        if self._failure is None:
            items: list[Item] = self._comm.allgather(item)
            self._failure = next((found for found in items if isinstance(found, _Failure)), None)
        if self._failure is not None:
            raise self._failure.kind(self._failure.message)
        return items

    def add_up(self, array: NDArray[Any]) -> None:
        self._comm.Allreduce(MPI.IN_PLACE, array)

    def fail(self, error: BaseException) -> None:
        if self._failure is None:
            kind = next((kind for kind in PASSED_ON if isinstance(error, kind)), RuntimeError)
            self._failure = _Failure(kind, f"on rank {self.rank}, {error if kind is not RuntimeError else repr(error)}")
            self._comm.allgather(self._failure)
