"""Decoding of messages to samples."""
