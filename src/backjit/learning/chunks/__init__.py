"""Training from a function that yields chunks. Memory holds a few chunks, however many there are."""
