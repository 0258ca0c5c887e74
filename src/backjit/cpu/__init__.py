"""The CPU device: plain Python plans, small kernels compute, and one compiled loop runs the plan."""
