"""Entries: the ops that a user's own compiled code calls, on one raw row. They allocate nothing and need no GIL."""
