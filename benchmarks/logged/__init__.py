"""Worlds and baselines for benchmarks/logs.py. They share no code with wmaudit."""
