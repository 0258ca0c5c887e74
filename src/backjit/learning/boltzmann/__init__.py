"""The state of a Boltzmann machine and of a stack of them, and what can be worked out from it."""
