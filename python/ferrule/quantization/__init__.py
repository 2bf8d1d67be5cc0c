"""Post-training quantisation in one call."""

from .api import quantize

__all__ = ["quantize"]
