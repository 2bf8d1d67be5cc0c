"""What honest arithmetic may do to a result, as noise on an exact evaluation.

The noise is some tens of f32 roundings at each operator. How far it moves an element tells how far
a right implementation may be off there: much where a sum cancels, a whole step where a comparison
is close, and not at all where values are only moved.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from ..tensors.files import Array
from .operators import Operands
from .wiring import operators_named

NOISE = 4e-6

TIE_WIDTH = 1 / 16
"""How near to half a unit a value must be to round either way. A folded bias may be 1/32 off."""

WIDE_PRODUCT_ERROR = 2**-16
"""Half a step of such a product, as a share of the length of its row times that of its column."""

_LARGEST_EXACT_INTEGER = 2**24
# Where those lengths are hidden in an operator, their product is taken as so many largest results.
_HIDDEN_LENGTHS = 8

SELECTING = frozenset({"ArgMax", "ArgMin", "TopK", "Hardmax", "NonMaxSuppression", "MaxPool"})
STEPPING = operators_named("""
    Ceil Equal Floor Greater GreaterOrEqual Less LessOrEqual NonZero Round Sign Unique
""")
_NEVER_ROUNDING = (
    SELECTING
    | STEPPING
    | operators_named("""
    Abs Cast CastLike CenterCropPad Clip Compress Concat ConcatFromSequence Constant ConstantOfShape
    DepthToSpace DequantizeLinear Dropout Expand EyeLike Flatten Gather GatherElements GatherND
    GlobalMaxPool Identity IsInf IsNaN Max MaxUnpool Min Neg OneHot Pad ReduceMax ReduceMin Relu
    Reshape ReverseSequence SequenceAt Shape Size Slice SpaceToDepth Split SplitToSequence Squeeze
    ThresholdedRelu Tile Transpose Trilu Unsqueeze Where
""")
)
_EXACT_ON_INTEGERS = operators_named("""
    Add Conv CumSum Div Einsum Gemm MatMul Mod Mul Pow Range ReduceL1 ReduceProd ReduceSum Resize
    ScatterElements ScatterND Sub Sum
""")
# Their formulas subtract numbers near 1, so that a small result has the error of a large one.
_ABSOLUTE_ERROR = operators_named("""
    Celu Elu GRU Gelu HardSigmoid HardSwish LSTM LogSoftmax Mish RNN ReduceLogSumExp Selu
    SoftmaxCrossEntropyLoss
""")
_PRODUCTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})


@dataclass(frozen=True)
class Latitude:
    """What the target and the source format leave open."""

    tie_width: float = TIE_WIDTH
    tie_widths: Mapping[str, float] = field(default_factory=dict)
    """For the quantised tensors that an accelerator computes with a coarser scale."""
    any_of_equals: bool = False
    """Whether a selection may take any of several equal values, as PyTorch's may."""
    wide_products: Collection[str] = ()
    """The results of the products that an accelerator computes in 16 bits."""

    def width_at(self, tensor: str) -> float:
        return self.tie_widths.get(tensor, self.tie_width)


class Rounding:
    """The noise of one run. Runs 2k and 2k + 1 are opposites, so a close call goes both ways."""

    def __init__(self, run: int, latitude: Latitude) -> None:
        self._random = np.random.default_rng(run // 2)
        self._sign = -1 if run % 2 else 1
        self._latitude = latitude

    def _draw(self, shape: tuple[int, ...]) -> Array:
        """Part is common to all elements: equal values are rounded alike."""
        own = self._random.random(shape, np.float32) * 2 - 1
        return np.asarray((own + self._random.uniform(-0.5, 0.5)) * self._sign, np.float64)

    def shake(self, x: Any, size: float = NOISE, keep_integers: bool = True) -> Any:
        """Small integers are kept, or a mask's `1 - x` would become noise, times -1e9."""
        if not _is_real(x):
            return x
        shaken = x * (1 + size * self._draw(x.shape))
        return np.asarray(np.where(_is_integer(x), x, shaken) if keep_integers else shaken, x.dtype)

    def shift_steps(self, steps: Array, tensor: str) -> Array:
        """Moves values that are about to be rounded to `tensor`'s integers."""
        direction = np.sign(self._draw(steps.shape))
        return np.asarray(steps + direction * self._latitude.width_at(tensor))

    def apply(
        self,
        node: onnx.NodeProto,
        operands: Operands,
        compute: Callable[[Operands], list[Any]],
        size: float = NOISE,
    ) -> list[Any]:
        """`size` is the error of the result's own type."""
        op = node.op_type
        if op == "NonMaxSuppression":
            return compute([*(self.shake(x, NOISE, False) for x in operands[:2]), *operands[2:]])
        if op in SELECTING and self._latitude.any_of_equals and np.ndim(operands[0]):
            return self._break_ties(operands, compute)
        if op in _NEVER_ROUNDING:
            return compute(operands)
        # Noise on one factor shows all that a product cancels, and weights are large.
        count = 1 if op in _PRODUCTS and not _is_integer(operands[0]).all() else len(operands)
        results = compute([*map(self.shake, operands[:count]), *operands[count:]])
        if not _is_real(first := results[0]):
            return results
        if op.endswith("Normalization") and op != "BatchNormalization":
            # The mean's own error shifts all elements alike, which noise on them cannot do.
            results[0] = first + _largest(first - compute(operands)[0]) * self._draw(())
        elif op == "Conv" and operands[1].shape[2:] == (3, 3):
            results[0] = self._spread_over_plane(first)
        elif op in ("DFT", "STFT"):
            results[0] = self._spread_over_spectrum(first, 2 if op == "STFT" else 1)
        elif op in _ABSOLUTE_ERROR:
            results = [self._blur(y, NOISE / 8) if _is_real(y) else y for y in results]
        return [self.shake(y, size, op in _EXACT_ON_INTEGERS) for y in results]

    def round_product(self, node: onnx.NodeProto, operands: Operands, results: list[Any]) -> None:
        """Adds to `results` what the accelerator's 16 bits may change, if `node` runs there."""
        if node.output[0] not in self._latitude.wide_products:
            return
        y = results[0]
        if node.op_type in ("MatMul", "MatMulInteger", "Gemm"):
            lengths = _lengths_of_product(node, operands).reshape(y.shape)
        elif _is_real(y):
            lengths = np.asarray(_HIDDEN_LENGTHS * _largest(y))
        else:
            return
        results[0] = (y + WIDE_PRODUCT_ERROR * lengths * self._draw(y.shape)).astype(y.dtype)

    def _blur(self, y: Array, size: float | Array) -> Array:
        """Adds noise of a fixed size. Zeros stay, and so does a sign that all elements share."""
        blurred = np.where(y == 0, y, y + size * self._draw(y.shape))
        return np.asarray(np.copysign(blurred, y) if (y >= 0).all() or (y <= 0).all() else blurred)

    def _spread_over_plane(self, y: Array) -> Array:
        """Winograd's transforms give a pixel the error of its largest neighbours."""
        finite = np.where(np.isfinite(y), np.abs(y), 0)
        return self._blur(y, NOISE * finite.max((2, 3), keepdims=True, initial=0))

    def _spread_over_spectrum(self, y: Array, batch_rank: int) -> Array:
        """A transform in stages gives even an empty frequency the error of the largest."""
        finite = np.where(np.isfinite(y), np.abs(y), 0)
        largest = finite.max(tuple(range(batch_rank, y.ndim)), keepdims=True, initial=0)
        return np.asarray(y + NOISE / 8 * largest * self._draw(y.shape))

    def _break_ties(self, operands: Operands, compute: Callable[..., list[Any]]) -> list[Any]:
        x = operands[0]
        if x.dtype == np.bool_:
            return compute(operands)
        nudged = x + (np.abs(x) * 1e-12 + 1e-200) * self._draw(x.shape)
        pairs = zip(compute(operands), compute([nudged, *operands[1:]]), strict=True)
        return [moved if getattr(moved, "dtype", None) == np.int64 else y for y, moved in pairs]


def _lengths_of_product(node: onnx.NodeProto, operands: Operands) -> Array:
    """For each element of a matrix product, the length of its row times that of its column."""
    given = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    a, b = (
        (x.T if given.get(flag) else x).astype(np.float64)
        for x, flag in zip(operands[:2], ("transA", "transB"), strict=True)
    )
    rows = np.linalg.norm(a, axis=-1, keepdims=True)
    columns = np.linalg.norm(b, axis=-min(b.ndim, 2), keepdims=True)
    return np.asarray(abs(given.get("alpha", 1)) * (rows @ columns))


def _is_real(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _is_integer(x: Array) -> Array:
    return np.asarray((x == np.rint(x)) & (np.abs(x) <= _LARGEST_EXACT_INTEGER))


def _largest(x: Array) -> float:
    return float(np.max(np.abs(x), initial=0, where=np.isfinite(x)))
