"""A network on the CPU."""
