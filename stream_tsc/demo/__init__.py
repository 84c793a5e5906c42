"""A self-contained demo on smartwatch recordings."""
