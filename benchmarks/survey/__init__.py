"""Measures the cost of every feature through each interface, to find the largest overheads."""
