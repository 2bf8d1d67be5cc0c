"""Post-training quantisation in one call, and a per-layer account of what it costs."""

from .api import quantize

__all__ = ["quantize"]
