"""The public API for message format plugins."""
