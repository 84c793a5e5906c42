"""Converts samples in any order to windows and predictions, without I/O or a wall clock."""
