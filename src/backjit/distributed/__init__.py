"""Training past one process: ranks under MPI, and sweeps on an executor."""
