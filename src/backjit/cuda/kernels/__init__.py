"""The GPU's kernels. Each is made by a function of the constants that shape it, and compiled at its first launch.

Arrays are flat, and their layouts are numbers that a plan passes. Every sum has one owner and a fixed order, so the
same seed and card give the same bits. The innermost loops use `while`: NVVM neither unrolls nor simplifies a `range`
that it cannot remove whole.
"""
