"""Single-threaded ranks beside one process and beside PyTorch's DistributedDataParallel on gloo.

OMP_NUM_THREADS=1 mpiexec -n 2 python -m mpi4py -m benchmarks.mpi.ranks

It runs on one host. It also times the parts of the cost model in docs/clusters.md. Its folder is no package, so that
asv does not import it.
"""

import os
from itertools import pairwise
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

import numpy as np
import torch
from mpi4py import MPI

from ..workloads import Workload, with_backjit

COMM = MPI.COMM_WORLD
WORK = Workload(15_360, (784, 256, 128, 100, 10), 1024, 4)
TURNS = 7
X, Y = WORK.data()
OWN = X[COMM.rank :: COMM.size].copy(), Y[COMM.rank :: COMM.size].copy()
WEIGHTS = sum((inputs + 1) * units for inputs, units in pairwise(WORK.widths))


def with_ddp() -> None:
    net = torch.nn.Sequential()
    for inputs, units in pairwise(WORK.widths):
        net.extend([torch.nn.Linear(inputs, units), torch.nn.ReLU()])
    net = torch.nn.parallel.DistributedDataParallel(net[:-1], gradient_as_bucket_view=True)
    adam = torch.optim.Adam(net.parameters(), fused=True)
    (rows, labels) = map(torch.from_numpy, OWN)
    for _ in range(WORK.epochs):
        for batch in torch.randperm(len(rows)).split(WORK.batch_size // COMM.size):
            adam.zero_grad()
            torch.nn.functional.cross_entropy(net(rows[batch]), labels[batch]).backward()
            adam.step()


def alone(**options: object) -> None:
    if not COMM.rank:
        with_backjit(WORK, X, Y, threads=1, **options)


def summing(size: int) -> None:
    numbers = np.zeros(size, np.float32)
    for _ in range(100):
        COMM.Allreduce(MPI.IN_PLACE, numbers)


JOBS = {
    "one process": alone,
    "one process at batch 64": lambda: alone(batch_size=64),
    "ranks": lambda: with_backjit(WORK, *OWN, threads=1, comm=COMM),
    "ranks at batch 64": lambda: with_backjit(WORK, *OWN, threads=1, comm=COMM, batch_size=64),
    "ranks with sync_every=8": lambda: with_backjit(WORK, *OWN, threads=1, comm=COMM, sync_every=8),
    "DistributedDataParallel": with_ddp,
    "100 sums of one number": lambda: summing(1),
    f"100 sums of {WEIGHTS:,} numbers": lambda: summing(WEIGHTS),
}


def main() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_flush_denormal(True)
    times = {name: [] for name in JOBS}
    with TemporaryDirectory() as folder:
        meeting = f"file://{COMM.bcast(folder)}/store"
        torch.distributed.init_process_group("gloo", meeting, rank=COMM.rank, world_size=COMM.size)
        for _ in range(TURNS):
            for name, job in JOBS.items():
                COMM.Barrier()
                start = perf_counter()
                job()
                times[name].append(perf_counter() - start)
                done = COMM.Ibarrier()
                while not done.Test():  # a barrier would spin, and slow a rank that works alone
                    sleep(0.005)
        torch.distributed.destroy_process_group()
        COMM.Barrier()
    if not COMM.rank:
        print(f"{COMM.size} ranks on {WORK}, {WORK.epochs} epochs")
        for name, taken in times.items():
            print(f"{name}: {min(taken) * 1e3:.2f} ms")


if __name__ == "__main__":
    main()
