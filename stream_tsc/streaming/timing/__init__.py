"""Alignment of samples to the sample rate of a model."""
