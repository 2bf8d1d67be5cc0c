"""The nodes of random graphs. A recipe takes a `RandomGraph` and a value to build on."""

import numpy as np
from onnx import helper

from node_evaluation import require
from weight_recipes import weights

RECIPES = []

_UNARY = """Abs Atan Ceil Celu Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log Mish
Neg Not Reciprocal Relu Relu Relu Round Selu Sigmoid Sign Sin Softplus Softsign Sqrt Tanh
ThresholdedRelu Identity BitwiseNot"""
_BINARY = """Add Add Add Sub Mul Mul Div Max Min PRelu Equal Greater Less LessOrEqual And Or Xor
BitwiseAnd BitwiseXor Sum Mean"""
_REDUCTIONS = "Sum Mean Mean Max Min Prod L1 L2 LogSumExp SumSquare"


def recipe(weight=1):
    return lambda function: RECIPES.extend([function] * weight) or function


def any_axis(r, x):
    return r.between(-x.rank, x.rank - 1)


def fixed_axis(r, x):
    return r.pick([axis for axis, size in enumerate(x.shape) if size])


def require_varying(x, y, axes):
    """A size that is the same in every run must be so at every size, as the compiler will know."""
    require(all(y.shape[axis] is None for axis in axes if x.shape[axis] is None))


def some_axes(r, x):
    axes = r.random.permutation(x.rank)[: r.between(1, x.rank)]
    return [int(axis) - x.rank * r.between(0, r.opset >= 11) for axis in axes]


def with_list(r, op, x, since, name, values, **attributes):
    """A list is an attribute until the opset `since`, and then an input."""
    if r.opset < since:
        return r.node(op, x, **{name: values}, **attributes)
    return r.node(op, x, np.int64(values), **attributes)


def partner(r, x):
    """Another value, an input or a constant, that broadcasts to `x`."""
    shape = [r.pick([size, size, 1]) for size in x.shape[r.between(0, x.rank) :]]
    kind = r.between(0, 3)
    if kind == 0:
        return r.input([size or 1 for size in shape], x.dtype)
    if kind == 1:
        return r.sample([size or 1 for size in shape], x.dtype)
    return r.pick([v for v in r.values if (v.dtype, v.shapes) == (x.dtype, x.shapes)])


@recipe(6)
def unary(r, x):
    r.node(r.pick(_UNARY.split()), x)


@recipe(7)
def binary(r, x):
    op, y = r.pick(_BINARY.split()), partner(r, x)
    require(op != "Div" or x.dtype.kind == "f")
    r.node(op, *((x, y) if op == "PRelu" else r.pick([(x, y), (y, x)])))


@recipe()
def with_scalar(r, x):
    require(x.dtype.kind in "fi")
    op = r.pick(["Div", "Pow", "Mod", "Clip"])
    if op == "Clip":
        r.node(op, x, np.array(r.pick([-1, 0]), x.dtype), np.array(r.pick([1, 6]), x.dtype))
    else:
        fmod = {"fmod": r.between(x.dtype.kind == "f", 1)} if op == "Mod" else {}
        r.node(op, x, np.array(r.pick([2, 3] if op == "Pow" else [2, -3]), x.dtype), **fmod)


@recipe()
def where(r, x):
    r.node("Where", r.node("Greater", x, partner(r, x)), x, partner(r, x))


@recipe(2)
def cast(r, x):
    dtype = np.dtype(r.pick(["f4", "f4", "f4", "f8", "i4", "i8", "i1", "u1", "i2", "?"]))
    r.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))


@recipe(3)
def reduction(r, x):
    op = "Reduce" + r.pick(_REDUCTIONS.split())
    require(x.dtype.kind == "f" or op in ("ReduceSum", "ReduceMax", "ReduceMin", "ReduceL1"))
    since = 13 if op == "ReduceSum" else 18
    with_list(r, op, x, since, "axes", some_axes(r, x), keepdims=r.between(0, 1))


@recipe(2)
def along_an_axis(r, x):
    op, axis = r.pick(["ArgMax", "ArgMin", "Softmax", "LogSoftmax", "Hardmax"]), any_axis(r, x)
    # Before opset 13 the softmax family flattens, which onnx.reference does not do.
    r.node(op, x, axis=axis % x.rank if r.opset >= 13 or "Arg" in op else x.rank - 1)


@recipe()
def top_k(r, x):
    axis = any_axis(r, x)
    k = np.int64([r.between(1, x.least_shape[axis])])
    r.node("TopK", x, k, axis=axis, largest=r.between(0, 1), outputs=2)


@recipe()
def cumulative_sum(r, x):
    r.node("CumSum", x, any_axis(r, x), exclusive=r.between(0, 1), reverse=r.between(0, 1))


@recipe(2)
def transpose(r, x):
    require(x.rank > 1)
    r.node("Transpose", x, perm=r.random.permutation(x.rank).tolist())


@recipe(3)
def reshape(r, x):
    kind = r.between(0, 4)
    if kind == 0:
        r.node("Flatten", x, axis=r.between(0, x.rank))
    elif kind == 1:
        with_list(r, "Unsqueeze", x, 13, "axes", [r.between(0, x.rank)])
    elif kind == 2:
        unit = r.pick([axis for axis, size in enumerate(x.shape) if size == 1])
        with_list(r, "Squeeze", x, 13, "axes", [unit])
    elif kind == 3:
        axis = fixed_axis(r, x)
        factor = r.pick([f for f in range(1, 7) if x.shape[axis] % f == 0])
        r.node("Reshape", x, [*[0] * axis, factor, -1])
    else:
        order = r.random.permutation(x.rank)
        r.node("Reshape", x, r.node("Gather", r.node("Shape", x), order))


@recipe(2)
def slice_(r, x):
    axis, step = any_axis(r, x), r.pick([1, 1, 2, 3, -1, -2])
    size = x.least_shape[axis]
    start, end = r.between(0, size - 1), r.pick([2**62, size, -1])
    if r.opset < 10:
        y = r.node("Slice", x, starts=[start], ends=[end], axes=[axis % x.rank])
    elif step > 0:
        y = r.node("Slice", x, [start], [end], [axis], [step])
    else:
        y = r.node("Slice", x, [-1 - start], [-(2**62)], [axis], [step])
    if end != size or step < 0:
        require_varying(x, y, [axis])


@recipe(2)
def concat(r, x):
    axis = r.between(0, x.rank - 1)
    shape = [r.between(1, 3) if i == axis else size for i, size in enumerate(x.shape)]
    other = partner(r, x) if None in shape or r.between(0, 1) else r.sample(shape, x.dtype)
    r.node("Concat", *r.pick([(x, other), (other, x), (x, other, x)]), axis=axis)


@recipe()
def split(r, x):
    axis = fixed_axis(r, x)
    first = r.between(1, x.shape[axis] - 1)
    with_list(r, "Split", x, 13, "split", [first, x.shape[axis] - first], axis=axis, outputs=2)


@recipe(2)
def pad(r, x):
    mode = r.pick(["constant", "constant", "edge", "reflect", "wrap"][: 5 if r.opset >= 19 else 4])
    pads = [r.between(0, min(size - 1, 2)) * r.between(0, 1) for size in x.least_shape * 2]
    require(pads)
    with_list(r, "Pad", x, 11, "pads", pads, mode=mode)


@recipe()
def repeat(r, x):
    require(x.rank > 0)
    if r.between(0, 1):
        r.node("Tile", x, [r.pick([1, 1, 2, 3]) for _ in x.shape])
    else:
        r.node("Expand", x, [r.between(1, 2), *(3 if size == 1 else 1 for size in x.shape)])


@recipe(2)
def gather(r, x):
    axis = any_axis(r, x)
    size = x.least_shape[axis]
    op = r.pick(["Gather", "Gather", "GatherElements", "GatherND"])
    if op == "GatherND":
        r.node(
            op, x, r.random.integers(0, x.least_shape[: axis % x.rank + 1], (3, axis % x.rank + 1))
        )
        return
    shape = r.pick([(), (1,), (3,), (2, 2)]) if op == "Gather" else x.least_shape
    r.node(op, x, np.asarray(r.random.integers(-size * (r.opset >= 11), size, shape)), axis=axis)


@recipe()
def scatter(r, x):
    require(None not in x.shape)
    axis = any_axis(r, x)
    options = {"reduction": r.pick(["add", "max", "none"])} if r.opset >= 18 else {}
    if r.between(0, 1):
        indices = np.argsort(r.random.random(x.shape), axis)
        r.node("ScatterElements", x, indices, partner(r, x), axis=axis, **options)
    else:
        rows = r.random.permutation(x.shape[0])[: r.between(1, 3), None]
        r.node("ScatterND", x, rows, r.input((len(rows), *x.shape[1:]), x.dtype), **options)


@recipe()
def rearrangement(r, x):
    op = r.pick(["Trilu", "DepthToSpace", "SpaceToDepth"])
    require(x.rank >= 2)
    if op == "Trilu":
        r.node(op, x, r.between(-1, 1), upper=r.between(0, 1))
    else:
        r.node(op, x, blocksize=2)


@recipe(3)
def matrix_product(r, x, weights=weights):
    require(x.rank >= 1)
    kind, columns = r.between(0, 2), r.pick([1, 3, 8, 19])
    if kind == 0 and x.rank == 2:
        w, bias = weights(r, x, columns, x.shape[1]), weights(r, x, columns)
        r.node("Gemm", x, w, bias, transB=1, alpha=r.pick([1.0, 0.5]), beta=r.pick([1.0, 2.0]))
    elif kind == 1 and x.rank >= 2:
        order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        r.node("MatMul", x, r.node("Transpose", partner(r, x), perm=order))
    else:
        r.node("MatMul", x, weights(r, x, x.shape[-1], columns))


def window(r, x):
    require(3 <= x.rank <= 5 and x.dtype == np.float32)
    kernel = [r.between(1, min(size, 3)) for size in x.least_shape[2:]]
    return {
        "kernel_shape": kernel,
        "strides": [r.pick([1, 1, 2]) for _ in kernel],
        "pads": [r.between(0, size - 1) for size in kernel * 2],
    }


@recipe(6)
def convolution(r, x, weights=weights):
    options = window(r, x)
    channels, kernel = x.shape[1], options["kernel_shape"]
    require(channels)
    groups = r.pick([1, 1, channels, *[2] * (channels % 2 == 0)])
    filters = groups * r.pick([1, 1, 2, 3] if groups > 1 else [1, 4, 7, 18])
    bias = r.pick([None, weights(r, x, filters)])
    if r.between(0, 4) == 0 and groups == 1:
        r.node("ConvTranspose", x, weights(r, x, channels, filters, *kernel), bias, **options)
        return
    options["dilations"] = [
        r.pick([1, 1, 2]) if 2 * k - 1 <= size else 1
        for k, size in zip(kernel, x.least_shape[2:], strict=True)
    ]
    w = weights(r, x, filters, channels // groups, *kernel)
    require_varying(x, r.node("Conv", x, w, bias, group=groups, **options), range(2, x.rank))


@recipe(2)
def tied_layers(r, x):
    """One set of weights in several layers, each with a scale that could fold into it."""
    require(x.rank >= 2)
    if x.rank == 4 and x.dtype == np.float32:
        op, w = "Conv", weights(r, x, x.shape[1], x.shape[1], 1, 1)
        scales = (x.shape[1], 1, 1)
    else:
        op, w = "MatMul", weights(r, x, x.shape[-1], x.shape[-1])
        scales = (x.shape[-1],)
    for _ in range(r.between(2, 3)):
        y = r.node(op, x, w)
        y = r.node(r.pick(["Mul", "Mul", "Add"]), y, r.sample(r.pick([scales, ()]), x.dtype))
        x = r.pick([x, y])


@recipe(2)
def pooling(r, x):
    options = window(r, x)
    op = r.pick(["MaxPool", "AveragePool", "GlobalAveragePool"])
    if op == "AveragePool":
        options["count_include_pad"] = r.between(0, 1)
    if op == "MaxPool" and set(options["strides"]) == {1}:
        # With these strides onnx.reference takes the pads in another order.
        options["pads"] = [min(options["pads"])] * len(options["pads"])
    if "Global" in op:
        r.node(op, x)
    else:
        require_varying(x, r.node(op, x, **options), range(2, x.rank))


@recipe(2)
def normalisation(r, x):
    require(x.rank >= 2)
    op = r.pick(["Batch", "Batch", "Instance", "Layer", "RMS"]) + "Normalization"
    if op.startswith(("Layer", "RMS")):
        r.node(op, x, weights(r, x, x.shape[-1]), epsilon=0.01)
        return
    parameters = [weights(r, x, x.shape[1]) for _ in range(3)]
    if op.startswith("Batch"):
        # Before opset 14, onnx.reference takes the default momentum to mean training.
        require(r.opset >= 14)
        r.node(op, x, *parameters, np.abs(r.sample(x.shape[1], x.dtype)) + 0.5)
    else:
        require(x.rank >= 3)
        r.node(op, x, *parameters[:2], epsilon=0.01)


@recipe()
def resize(r, x):
    require(x.rank == 4 and x.dtype == np.float32 and r.opset >= 13 and x.arrays[2].size < 100)
    transform = r.pick(["half_pixel", "asymmetric"])
    scales = [1.0, 1.0, r.pick([1.0, 2.0]), r.pick([2.0, 3.0])]
    mode = r.pick(["nearest", "linear"])
    r.node("Resize", x, None, scales, mode=mode, coordinate_transformation_mode=transform)
