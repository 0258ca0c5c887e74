"""Vectors, tiles and strips as Numba types. All the LLVM IR that the CPU needs is written here."""
