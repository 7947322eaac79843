"""The parts of benchmarks/gap.py."""
