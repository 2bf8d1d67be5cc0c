"""Benchmarks and model sweeps. Run them from the repository's root: ``python -m bench --help``."""
