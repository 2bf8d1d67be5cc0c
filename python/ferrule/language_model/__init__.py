"""A causal language model of `transformers`, as one module for prefill and decode."""

from .api import causal_lm

__all__ = ["causal_lm"]
