"""Drift detection and live accuracy over all of a worker's devices."""
