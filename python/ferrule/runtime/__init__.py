"""Runs a compiled model: in this process, as a separate program, or on a board."""
