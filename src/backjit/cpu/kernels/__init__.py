"""Ops: small kernels of one signature, each compiled and cached alone, when a plan first needs it."""
