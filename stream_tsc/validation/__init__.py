"""Checks of input data against a model."""
