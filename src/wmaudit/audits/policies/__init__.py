"""Policies and checkpoints, each run in the model and in the reference on the same cases."""
