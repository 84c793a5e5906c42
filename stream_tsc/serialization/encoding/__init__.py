"""JSON encoding of output records."""
