"""Fitting of the drift reference and its thresholds."""
