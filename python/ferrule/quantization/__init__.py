"""Post-training quantisation in one call."""

from .api import quantize
from .report import Report

__all__ = ["Report", "quantize"]
