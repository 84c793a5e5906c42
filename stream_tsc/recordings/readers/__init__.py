"""Readers for recording file formats."""
