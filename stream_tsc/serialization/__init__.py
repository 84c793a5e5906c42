"""Conversion between messages and batches."""
