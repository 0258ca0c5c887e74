"""A model's state, and all the ways in which it learns: epochs, stopping, resuming and streams."""
