"""Trainers and linear heads for the ROCKET family."""
