"""Workloads and timing, shared by `triton-powerset profile` and `pytest --benchmark`."""
