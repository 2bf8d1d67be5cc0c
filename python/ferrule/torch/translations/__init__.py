"""Translations of ATen operators into ONNX, a module for each family.

`python -m bench.torch_operators` verifies them, and a test fails for one that it has not.
"""

from ..onnx_graph import OPSET
from . import (
    complex_numbers,
    detection,
    elementwise,
    grouped_products,
    indexing,
    layers,
    movement,
    pooling,
    quantisation,
    recurrent,
    reductions,
    resizing,
    sizes,
    torchao_weights,
)
from .table import TRANSLATIONS

__all__ = [
    "OPSET",
    "TRANSLATIONS",
    "complex_numbers",
    "detection",
    "elementwise",
    "grouped_products",
    "indexing",
    "layers",
    "movement",
    "pooling",
    "quantisation",
    "recurrent",
    "reductions",
    "resizing",
    "sizes",
    "torchao_weights",
]
