"""Service settings and their sources."""
