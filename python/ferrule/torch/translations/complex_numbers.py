"""Fourier transforms, and what models do with their results.

A complex tensor is a pair of real ones. It cannot be an input or an output of a model.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..onnx_graph import Graph, Value, require
from .elementwise import hypot
from .table import TRANSLATIONS, translates


@dataclass(frozen=True)
class Complex:
    real: Value
    imaginary: Value


def _joined(g: Graph, x: Complex) -> Any:
    return g.Concat(g.Unsqueeze(x.real, [-1]), g.Unsqueeze(x.imaginary, [-1]), axis=-1)


@translates("view_as_complex")
def _split(g: Graph, x: Value) -> Any:
    return Complex(*(g.Gather(x, g.constant(part), axis=-1) for part in (0, 1)))


@translates("complex")
def _complex(g: Graph, real: Value, imag: Value) -> Any:
    return Complex(g.Expand(real, imag.sizes()), g.Expand(imag, real.sizes()))


@translates("polar")
def _polar(g: Graph, abs: Value, angle: Value) -> Any:
    return Complex(abs * g.Cos(angle), abs * g.Sin(angle))


def _normalised(g: Graph, x: Value, count: Any, normalization: int, is_inverse: bool) -> Any:
    """PyTorch divides by the count to the power `normalization` / 2, and ONNX's inverse by it."""
    power = is_inverse - normalization / 2
    return x * g.Pow(g.operand(count, x.dtype), power) if power else x


@translates("_fft_r2c")
def _real_to_complex(g: Graph, x: Value, dim: list[int], normalization: int, onesided: bool) -> Any:
    data = g.DFT(g.Unsqueeze(x, [0, -1]), None, g.constant(dim[-1] + 1), onesided=int(onesided))
    for axis in dim[:-1]:
        data = g.DFT(data, None, g.constant(axis + 1))
    count = math.prod(map(x.size, dim))
    return _split(g, _normalised(g, g.Squeeze(data, [0]), count, normalization, False))


@translates("_fft_c2c")
def _complex_to_complex(g: Graph, x: Any, dim: list[int], normalization: int, forward: bool) -> Any:
    data = g.Unsqueeze(_joined(g, x), [0])
    for axis in dim:
        data = g.DFT(data, None, g.constant(axis + 1), inverse=int(not forward))
    count = math.prod(map(x.real.size, dim))
    return _split(g, _normalised(g, g.Squeeze(data, [0]), count, normalization, not forward))


@translates("_fft_c2r")
def _complex_to_real(
    g: Graph, x: Any, dim: list[int], normalization: int, last_dim_size: Any
) -> Any:
    data = g.Unsqueeze(_joined(g, x), [0])
    for axis in dim[:-1]:
        data = g.DFT(data, None, g.constant(axis + 1), inverse=1)
    # The other half of the spectrum is the mirror image of this one, conjugated.
    bins, last = g.arange(last_dim_size), dim[-1] + 1
    mirrored = g.Min(bins, last_dim_size - bins)
    signs = g.Where(g.Unsqueeze(bins > mirrored, [1]), g.constant([1, -1], data.dtype), 1)
    whole = g.Gather(data, mirrored, axis=last) * g.unsqueeze(
        signs, range(1, x.real.rank - last + 1)
    )
    signal = _split(g, g.Squeeze(g.DFT(whole, None, g.constant(last), inverse=1), [0])).real
    count = math.prod(map(x.real.size, dim[:-1])) * last_dim_size
    return _normalised(g, signal, count, normalization, True)


def _parts(g: Graph, x: Any) -> tuple[Any, Any]:
    dtype = g.result.dtype.to_real()
    if isinstance(x, Complex):
        return x.real.to(dtype), x.imaginary.to(dtype)
    if isinstance(x, Value):
        return x.to(dtype), g.fill(x.sizes(), 0, dtype).like(x.example)
    return g.constant(x.real, dtype), g.constant(x.imag, dtype)


def _multiply(g: Graph, x: Any, other: Any) -> Any:
    (a, b), (c, d) = _parts(g, x), _parts(g, other)
    return Complex(a * c - b * d, a * d + b * c)


def _add(g: Graph, x: Any, other: Any, alpha: Any) -> Any:
    require(not isinstance(alpha, complex), "alpha is complex")
    (a, b), (c, d) = _parts(g, x), _parts(g, other)
    return Complex(a + c * alpha, b + d * alpha)


def _convert(g: Graph, x: Any, **_: Any) -> Any:
    require(g.result.is_complex(), "it drops the imaginary part; use .real")
    return Complex(*_parts(g, x))


_FORMULAS: dict[str, Callable[..., Any]] = {
    "aten::_conj": lambda g, x: Complex(x.real, g.Neg(x.imaginary)),
    "aten::_conj_physical": lambda g, x: Complex(x.real, g.Neg(x.imaginary)),
    "aten::_to_copy": _convert,
    "aten::abs": lambda g, x: hypot(g, x.real, x.imaginary),
    "aten::add.Tensor": _add,
    "aten::angle": lambda g, x: TRANSLATIONS["aten::atan2"].function(g, x.imaginary, x.real),
    "aten::mul.Tensor": _multiply,
    "aten::view_as_real": _joined,
}
_OWN = {"view_as_complex", "complex", "polar", "_fft_r2c", "_fft_c2c", "_fft_c2r"}
_MOVEMENTS = {"alias", "clone", "view", "permute", "unsqueeze", "squeeze", "expand", "slice"}
_MOVEMENTS |= {"select", "cat", "flip", "index_select", "sym_size"}


def translate(g: Graph, operator: Any, arguments: dict[str, Any]) -> Any:
    """Translates an operation that takes or gives a complex tensor."""
    name, family = operator.name(), operator.overloadpacket.__name__
    if name in _FORMULAS:
        return _FORMULAS[name](g, **arguments)
    pads_with_zeros = family == "constant_pad_nd" and arguments["value"] == 0
    is_known = family in _OWN or family in _MOVEMENTS or pads_with_zeros
    require(is_known and name in TRANSLATIONS, "it is not supported on complex numbers")
    if family in _OWN:
        return TRANSLATIONS[name](g, operator, arguments)
    tensors = [v for v in pytree.tree_leaves(arguments.get("tensors", [])) if isinstance(v, Value)]
    require(not tensors, "it joins real and complex tensors")
    if family != "sym_size":
        g.result = torch.real(g.result.conj() if g.result.is_conj() else g.result)

    def on(part: str) -> Any:
        own = pytree.tree_map_only(Complex, lambda value: getattr(value, part), arguments)
        return TRANSLATIONS[name](g, operator, own)

    return on("real") if family == "sym_size" else Complex(on("real"), on("imaginary"))
