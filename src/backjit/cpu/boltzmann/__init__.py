"""Restricted Boltzmann machines on the CPU."""
