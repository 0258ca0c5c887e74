"""What every device needs to compile kernels: formulas, IR values, random numbers and the cache."""
