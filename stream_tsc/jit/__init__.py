"""Numba decorators and compiled building blocks."""
