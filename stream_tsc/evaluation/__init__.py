"""Evaluation of a model on labeled recordings."""
