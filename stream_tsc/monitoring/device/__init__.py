"""Per-device detectors."""
