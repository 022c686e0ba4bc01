"""Measures twoiner beside its baselines. See `python -m benchmarks --help`."""
