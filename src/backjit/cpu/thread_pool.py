"""The threads that help a caller through a run.

They are plain Python threads, in compiled code that holds no GIL. Numba's own pool would abort the process under two
callers, or after a fork. Since the runner never waits for a thread to arrive, any of them may be busy, late or absent.
"""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue


class ThreadPool:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """A forked child has none of its parent's threads."""
        self._requests: SimpleQueue[tuple[Callable[[int], None], int]] = SimpleQueue()
        self._count = 0

    def ask(self, work: Callable[[int], None], workers: int, most_workers: int) -> None:
        """Have `work(1)`, `work(2)` and so on called, up to `workers` less one. All callers share `most_workers`."""
        while self._count < most_workers - 1:
            self._count += 1
            threading.Thread(target=_serve, args=(self._requests,), name="backjit worker", daemon=True).start()
        for worker in range(1, workers):
            self._requests.put((work, worker))


def _serve(requests: SimpleQueue[tuple[Callable[[int], None], int]]) -> None:
    while True:
        work, worker = requests.get()
        work(worker)


POOL = ThreadPool()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.forget)
