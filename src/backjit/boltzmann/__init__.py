"""Restricted Boltzmann machines and deep belief nets: their training functions, and what those return."""
