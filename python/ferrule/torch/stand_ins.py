"""Replaces, while a program is traced, the parts of PyTorch that would keep it from exporting."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import is_fake

aten = torch.ops.aten

_RECURRENT = (aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input)
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@contextlib.contextmanager
def stand_ins() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for layer in _RECURRENT:
            shapes = functools.partial(_recurrent_shapes, layer.py_kernels[_COMPOSITE])
            stack.callback(layer._dispatch_cache.clear)
            stack.enter_context(_entry(layer.py_kernels, _COMPOSITE, shapes))
            stack.enter_context(_entry(decomposition_table, layer, shapes))
            layer._dispatch_cache.clear()
        transformer = torch.nn.modules.transformer
        stack.enter_context(mock.patch.object(transformer, "_detect_is_causal_mask", _is_causal))
        yield


@contextlib.contextmanager
def _entry(table: dict[Any, Any], key: Any, value: Any) -> Iterator[None]:
    """`mock.patch.dict` would also drop what is registered meanwhile."""
    usual, table[key] = table[key], value
    try:
        yield
    finally:
        table[key] = usual


def _is_causal(_mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
    """With no hint, PyTorch reads the mask to see if it could do without. Using it is as right."""
    return is_causal is True


def _recurrent_shapes(usual: Callable[..., Any], x: torch.Tensor, hx: Any, *rest: Any) -> Any:
    """PyTorch finds a recurrent layer's shapes by going through its steps, which fixes their count.

    The results are random, so that a program which came to hold them would be refused.
    """
    if not is_fake(x):
        return usual(x, hx, *rest)
    *_, bidirectional, batch_first = rest
    states = list(hx) if isinstance(hx, list | tuple) else [hx]
    steps = (x.transpose(0, 1) if batch_first else x).shape[:2]
    shapes = [(*steps, states[0].shape[-1] * (1 + bidirectional)), *(s.shape for s in states)]
    outputs, *finals = (torch.rand(shape, dtype=x.dtype, device=x.device) for shape in shapes)
    return outputs.transpose(0, 1) if batch_first else outputs, *finals
