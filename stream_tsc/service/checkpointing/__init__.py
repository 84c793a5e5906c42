"""Checkpoints, snapshots and recovery."""
