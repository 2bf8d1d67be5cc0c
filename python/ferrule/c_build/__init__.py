"""Finds a C compiler, builds generated C with it, and measures the result."""
