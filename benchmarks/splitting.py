"""How well plans split for many cores, on a machine that has few: NUMBA_NUM_THREADS=64 python -m benchmarks.splitting

One thread runs all the tasks that were planned for 16 or 64. Each cell is the number of threads over the growth in
work: the most speed-up that they could give, before any cost of waiting or of moving data between cores.
"""

from dataclasses import replace
from functools import partial
from timeit import repeat

from . import images
from .workloads import WORKLOADS, with_backjit

THREADS = (16, 64)


def main() -> None:
    from backjit.cpu.thread_pool import POOL

    POOL.ask = lambda *_: None  # no thread comes to help
    jobs = [(with_backjit, WORKLOADS[name]) for name in ("narrow", "table", "images", "wide")]
    jobs += [
        (with_backjit, replace(WORKLOADS["table"], batch_size=5120)),
        (images.with_backjit, images.PICTURES["colour"]),
    ]
    print(
        f"| workload | {' | '.join(f'{threads} threads' for threads in THREADS)} |\n| --- |{' ---: |' * len(THREADS)}"
    )
    for train, work in jobs:
        X, y = work.data()
        alone, *split = (
            min(repeat(partial(train, work, X, y, threads=threads), number=1, repeat=3)) for threads in (1, *THREADS)
        )
        print(f"| {work} | {' | '.join(f'{n * alone / time:.0f}x' for n, time in zip(THREADS, split, strict=True))} |")


if __name__ == "__main__":
    main()
