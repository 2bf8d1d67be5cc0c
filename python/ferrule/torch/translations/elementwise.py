"""Operators that apply a formula to each element."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ..onnx_graph import Graph, Value, require
from .table import promoted, translates, working_type

Formula = Callable[..., Any]

_ERFC_TERMS = 16


def is_negative(g: Graph, x: Value) -> Any:
    """Whether the sign bit is set, as it is in -0."""
    return (x < 0) | (g.Reciprocal(x) < 0) if x.dtype.is_floating_point else x < 0


def log1p(g: Graph, x: Value) -> Any:
    """The quotient undoes the rounding of 1 + x."""
    total = x + 1
    corrected = g.Log(total) * (x / (total - 1))
    return g.Where(g.Equal(total, 1) | g.Equal(x, math.inf), x, corrected)


def _erfc(g: Graph, x: Value) -> Any:
    """From 2 up, 1 - erf(x) cancels, and Laplace's continued fraction converges quickly."""
    fraction = x
    for term in range(_ERFC_TERMS, 0, -1):
        fraction = x + term / 2 / fraction
    return g.Where(x < 2, 1 - g.Erf(x), g.Exp(-x * x) / (fraction * math.sqrt(math.pi)))


def _trunc(g: Graph, x: Value) -> Any:
    return g.Where(x < 0, g.Ceil(x), g.Floor(x))


def _rounding(formula: Formula) -> Formula:
    return lambda g, x: formula(g, x) if x.dtype.is_floating_point else x


def _named(operator: str) -> Formula:
    return lambda g, *operands: g.add(operator, *operands)


_SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Mish Reciprocal Relu"
_SAME_NAME += " Sigmoid Sin Sinh Sqrt Tan Tanh HardSwish"
_UNARY: dict[str, Formula] = {name.lower(): _named(name) for name in _SAME_NAME.split()} | {
    "ceil": _rounding(_named("Ceil")),
    "floor": _rounding(_named("Floor")),
    "round": _rounding(_named("Round")),
    "trunc": _rounding(_trunc),
    "erfc": _erfc,
    "exp2": lambda g, x: g.Pow(2, x),
    "expm1": lambda g, x: g.Tanh(x * 0.5) * (g.Exp(x) + 1),
    "hardsigmoid": lambda g, x: g.HardSigmoid(x, alpha=1 / 6, beta=0.5),
    "log10": lambda g, x: g.Log(x) * (1 / math.log(10)),
    "log1p": log1p,
    "log2": lambda g, x: g.Log(x) / math.log(2),
    "neg": lambda g, x: g.Neg(x) if x.dtype.is_signed else 0 - x,
    "rsqrt": lambda g, x: g.Reciprocal(g.Sqrt(x)),
    "sign": lambda g, x: g.Sub((x > 0).to(x.dtype), (x < 0).to(x.dtype)),
    "silu": lambda g, x: x * g.Sigmoid(x),
}


def _atan2(g: Graph, y: Value, x: Value) -> Any:
    rise, run = abs(y), abs(x)
    diagonal = g.Where(g.Equal(rise, 0), rise, math.pi / 4)
    angle = g.Where(g.Equal(rise, run), diagonal, g.Atan(rise / run))
    angle = g.Where(is_negative(g, x), math.pi - angle, angle)
    return g.Where(is_negative(g, y), -angle, angle)


def hypot(g: Graph, x: Value, y: Value) -> Any:
    """Scaled, since the squares may overflow."""
    most, least = g.Max(abs(x), abs(y)), g.Min(abs(x), abs(y))
    ratio = g.Where(g.Equal(most, 0), 0, least / most)
    return g.Where(g.IsInf(x) | g.IsInf(y), math.inf, most * g.Sqrt(ratio * ratio + 1))


def _overshoots(g: Graph, rest: Value, divisor: Value) -> Any:
    """Whether a quotient that was rounded towards zero is above its floor."""
    return ~g.Equal(rest, 0) & ((rest < 0) ^ (divisor < 0))


def remainder(g: Graph, x: Value, y: Value) -> Any:
    if not x.dtype.is_floating_point:
        return x % y
    rest = g.Mod(x, y, fmod=1)
    return g.Where(_overshoots(g, rest, y), rest + y, rest)


def floor_divide(g: Graph, x: Value, y: Value) -> Any:
    """As Python's `//`, in which 1 // 0.1 is 9."""
    if not x.dtype.is_floating_point:
        return (x - x % y) / y
    rest = g.Mod(x, y, fmod=1)
    quotient = g.Round((x - rest) / y - _overshoots(g, rest, y).to(x.dtype))
    return g.Where(g.Equal(y, 0), x / y, quotient)


def _ignoring_nan(operator: str) -> Formula:
    def formula(g: Graph, x: Value, y: Value) -> Any:
        return g.Where(g.Equal(x, x), g.Where(g.Equal(y, y), g.add(operator, x, y), x), y)

    return formula


def _shift(direction: str) -> Formula:
    def formula(g: Graph, x: Value, amount: Value) -> Any:
        """ONNX shifts only unsigned integers. The complement of a negative one is not negative."""
        bits = x.dtype.itemsize * 8
        unsigned = getattr(torch, f"uint{bits}")
        flip = 0 - (x < 0).to(x.dtype) if direction == "RIGHT" else g.constant(0, x.dtype)
        safe = g.Clip(amount, 0, bits - 1)
        moved = g.BitShift(
            g.BitwiseXor(x, flip).to(unsigned), safe.to(unsigned), direction=direction
        )
        return g.BitwiseXor(g.Where(g.Equal(safe, amount), moved.to(x.dtype), 0), flip)

    return formula


_BINARY: dict[str, Formula] = {
    "atan2": _atan2,
    "copysign.Tensor copysign.Scalar": lambda g, x, y: g.Where(is_negative(g, y), -abs(x), abs(x)),
    "floor_divide": floor_divide,
    "fmax": _ignoring_nan("Max"),
    "fmin": _ignoring_nan("Min"),
    "fmod.Tensor fmod.Scalar": lambda g, x, y: g.Mod(x, y, fmod=1),
    "hypot": hypot,
    "maximum": _named("Max"),
    "minimum": _named("Min"),
    "mul.Tensor mul.Scalar": _named("Mul"),
    "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor": remainder,
    "bitwise_left_shift.Tensor __lshift__.Tensor __lshift__.Scalar": _shift("LEFT"),
    "bitwise_right_shift.Tensor __rshift__.Tensor __rshift__.Scalar": _shift("RIGHT"),
}

_COMPARISONS: dict[str, Formula] = {
    "eq": _named("Equal"),
    "ne": lambda g, x, y: ~g.Equal(x, y),
    "lt": _named("Less"),
    "le": _named("LessOrEqual"),
    "gt": _named("Greater"),
    "ge": _named("GreaterOrEqual"),
}


def _common_type(*operands: Any) -> torch.dtype:
    def stand_in(value: Any) -> Any:
        if not isinstance(value, Value):
            return value
        if torch.is_tensor(value.example):
            return torch.empty((1,) * min(value.rank, 1), dtype=value.dtype)
        return 0.0 if value.dtype.is_floating_point else 0

    return torch.result_type(*map(stand_in, operands))


def _unary(formula: Formula) -> Formula:
    return lambda g, x: formula(g, *promoted(g, x))


def _binary(formula: Formula) -> Formula:
    return lambda g, x, other: formula(g, *promoted(g, x, other))


def _comparison(formula: Formula) -> Formula:
    def translate(g: Graph, x: Value, other: Any) -> Any:
        dtype = _common_type(x, other)
        return formula(g, *(g.operand(v, dtype).to(working_type(dtype)) for v in (x, other)))

    return translate


def _bitwise(operator: str) -> Formula:
    def translate(g: Graph, x: Value, other: Any) -> Any:
        name = operator if g.result.dtype == torch.bool else f"Bitwise{operator}"
        return g.add(name, g.operand(x, g.result.dtype), g.operand(other, g.result.dtype))

    return translate


for _name, _formula in _UNARY.items():
    translates(_name)(_unary(_formula))
for _name, _formula in _BINARY.items():
    translates(_name)(_binary(_formula))
for _name, _formula in _COMPARISONS.items():
    translates(f"{_name}.Tensor {_name}.Scalar")(_comparison(_formula))
for _name in ("and", "or", "xor"):
    translates(f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar logical_{_name}")(
        _bitwise(_name.title())
    )


@translates("bitwise_not logical_not")
def _not(g: Graph, x: Value) -> Any:
    return ~x.to(torch.bool) if g.result.dtype == torch.bool else g.BitwiseNot(x)


@translates("isnan")
def _isnan(g: Graph, x: Value) -> Any:
    return g.IsNaN(x if x.dtype.is_floating_point else x.to(torch.float32))


@translates("isinf")
def _isinf(g: Graph, x: Value) -> Any:
    return g.IsInf(x if x.dtype.is_floating_point else x.to(torch.float32))


@translates("signbit")
def _signbit(g: Graph, x: Value) -> Any:
    return is_negative(g, x.to(working_type(x.dtype)))


def scaled(g: Graph, x: Value, factor: Any) -> Any:
    return x if factor == 1 else x * g.operand(factor, x.dtype)


@translates("add.Tensor add.Scalar")
def _add(g: Graph, x: Any, other: Any, alpha: Any) -> Any:
    x, other = promoted(g, x, other)
    return x + scaled(g, other, alpha)


@translates("sub.Tensor sub.Scalar")
def _sub(g: Graph, x: Any, other: Any, alpha: Any) -> Any:
    x, other = promoted(g, x, other)
    return x - scaled(g, other, alpha)


@translates("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def _div(g: Graph, x: Any, other: Any, rounding_mode: str | None = None) -> Any:
    x, other = promoted(g, x, other)
    if rounding_mode == "floor":
        return floor_divide(g, x, other)
    return _trunc(g, x / other) if rounding_mode and x.dtype.is_floating_point else x / other


@translates("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def _pow(g: Graph, x: Any, exponent: Any) -> Any:
    base, power = promoted(g, x, exponent)
    if exponent in (0.5, -0.5):
        return g.Sqrt(base) if exponent > 0 else g.Reciprocal(g.Sqrt(base))
    return g.Pow(base, power)


@translates("where.self")
def _where(g: Graph, condition: Value, x: Value, other: Value) -> Any:
    condition, x, other = condition.to(torch.bool), x.to(g.result.dtype), other.to(g.result.dtype)
    if x.dtype == torch.bool:
        return (condition & x) | (~condition & other)
    return g.Where(condition, x, other)


@translates("clamp")
def _clamp(g: Graph, x: Value, min: Any, max: Any) -> Any:
    return g.Clip(*promoted(g, x, min, max))


@translates("hardtanh")
def _hardtanh(g: Graph, x: Value, min_val: Any, max_val: Any) -> Any:
    return _clamp(g, x, min_val, max_val)


@translates("clamp.Tensor")
def _clamp_between_tensors(g: Graph, x: Value, min: Any, max: Any) -> Any:
    x, low, high = promoted(g, x, min, max)
    raised = x if low is None else g.Max(x, low)
    return raised if high is None else g.Min(raised, high)


@translates("gelu")
def _gelu(g: Graph, x: Value, approximate: str) -> Any:
    return g.Gelu(x, approximate=approximate)


@translates("elu")
def _elu(g: Graph, x: Value, alpha: float, scale: float, input_scale: float) -> Any:
    (x,) = promoted(g, x)
    if input_scale == 1:
        return scaled(g, g.Elu(x, alpha=float(alpha)), scale)
    return scaled(g, g.Where(x > 0, x, _UNARY["expm1"](g, x * input_scale) * alpha), scale)


@translates("leaky_relu")
def _leaky_relu(g: Graph, x: Value, negative_slope: float) -> Any:
    return g.LeakyRelu(x, alpha=float(negative_slope))


@translates("_prelu_kernel")
def _prelu(g: Graph, x: Value, weight: Value) -> Any:
    return g.PRelu(x, weight)


@translates("softplus")
def _softplus(g: Graph, x: Value, beta: float, threshold: float) -> Any:
    require(beta != 0, "beta is 0")
    (x,) = promoted(g, x)
    steep = scaled(g, x, beta)
    smooth = scaled(g, g.Softplus(steep), 1 / beta)
    # From 20 up, the two differ by less than f32 can show.
    if threshold >= 20 and x.dtype == torch.float32:
        return smooth
    return g.Where(steep > threshold, x, smooth)


@translates("native_dropout")
def _dropout(g: Graph, x: Value, p: float, train: bool | None) -> Any:
    require(train is False or p == 0, "it is random in training mode; call eval() before exporting")
    return x, g.fill(x.sizes(), True, torch.bool)
