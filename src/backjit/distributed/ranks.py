"""From the user's `comm` to a communicator, and the check that all its ranks were given the same arguments."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from backjit.utils.communicator import SINGLE_PROCESS, Communicator

OWN_DATA = {"sample_weight", "rows", "checkpoint", "initial_weights"}
"""Ranks must agree only in whether they have these."""
OWN_TO_A_RANK = {"device", "threads"}


@contextmanager
def communicating(comm: Any) -> Iterator[Communicator]:
    """An error on any rank leaves this block as an error on all."""
    if comm is None or isinstance(comm, Communicator):
        yield comm or SINGLE_PROCESS
        return
    from backjit.distributed.mpi import MpiCommunicator

    ranks = MpiCommunicator(comm)
    try:
        yield ranks
        ranks.gather(None)
    except BaseException as error:
        ranks.fail(error)
        raise


def require_agreement(arguments: Mapping[str, Any], comm: Communicator) -> None:
    """Ranks that were given different arguments would not make the same calls on each other."""
    if comm.size == 1:
        return
    first, *others = comm.gather(
        {name: _outline(name, value) for name, value in arguments.items() if name not in OWN_TO_A_RANK}
    )
    for rank, other in enumerate(others, start=1):
        for name in sorted(first.keys() | other.keys()):
            if first.get(name) != other.get(name):
                found = f"rank 0 has {first.get(name)!s:.200}, but rank {rank} has {other.get(name)!s:.200}"
                raise ValueError(f"ranks differ in {name}: {found}")


def _outline(name: str, value: Any) -> str:
    if name == "validation" and isinstance(value, tuple | list):
        return f"{sum(part is not None for part in value)} arrays"
    if value is not None and (name in OWN_DATA or callable(value)):
        return "one"
    return repr(sorted(value.items(), key=repr) if isinstance(value, dict) else value)
