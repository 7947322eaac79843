"""Logs of real trajectories."""
