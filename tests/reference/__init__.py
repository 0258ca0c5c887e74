"""Slow, obvious float64 NumPy. It shares no code with the product."""
