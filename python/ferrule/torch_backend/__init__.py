"""Compiled models that PyTorch code calls: in a module's place, or through `torch.compile`."""

from .compiled_module import CompiledModule
from .dynamo import compile_graph

__all__ = ["CompiledModule", "compile_graph"]
