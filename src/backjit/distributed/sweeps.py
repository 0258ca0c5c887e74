"""Running jobs that share some data on an executor, with the data sent to each worker once."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Executor, as_completed
from typing import Any

Job = Callable[[Any, Sequence[int]], list[Any]]
"""`job(shared, numbers)` gives a result for each of those numbers."""

PIECES_PER_THREAD = 4
MOST_SENDINGS = 3


def spread(executor: Executor, job: Job, shared: Any, count: int, report: Callable[[int], None]) -> list[Any]:
    """The results of the numbers below `count`. `report` hears how many are done."""
    if not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, such as Client().get_executor(), not {executor!r:.80}"
        )
    results: dict[int, Any] = {}
    if not type(executor).__module__.startswith("distributed."):
        # The standard interface cannot leave data with a worker, so each gets one task.
        workers = getattr(executor, "_max_workers", None) or getattr(executor, "num_workers", None) or os.cpu_count()
        _collect(executor, job, shared, range(count), workers or 1, results, report)
        return [results[number] for number in range(count)]
    client = executor._client  # type: ignore[attr-defined]
    for sending in range(1, MOST_SENDINGS + 1):
        executor.submit(int).result()  # an adaptive cluster starts a worker for a task, but not for data
        # Workers fetch it from each other. A broadcast would fight Dask's memory manager, which drops idle copies.
        [held] = client.scatter([_Parcel(shared)], hash=False)
        left = sorted(set(range(count)) - set(results))
        pieces = PIECES_PER_THREAD * sum(client.nthreads().values())
        try:
            _collect(executor, job, held, left, max(1, pieces), results, report)
            break
        except CancelledError:  # Dask runs a dead worker's tasks again, but cannot remake data that died with it
            if sending == MOST_SENDINGS or held.status == "finished":
                raise
    return [results[number] for number in range(count)]


class _Parcel:
    """Dask would look inside a tuple or a dict."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _run(job: Job, shared: Any, numbers: Sequence[int]) -> list[Any]:
    return job(shared.content if isinstance(shared, _Parcel) else shared, numbers)


def _collect(
    executor: Executor,
    job: Job,
    shared: Any,
    numbers: Sequence[int],
    pieces: int,
    results: dict[int, Any],
    report: Callable[[int], None],
) -> None:
    parts = [list(numbers[start::pieces]) for start in range(min(pieces, len(numbers)))]
    futures = {executor.submit(_run, job, shared, part): part for part in parts}
    try:
        for future in as_completed(futures):
            results.update(zip(futures[future], future.result(), strict=True))
            report(len(results))
    finally:
        for future in futures:
            future.cancel()
