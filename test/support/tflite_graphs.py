"""Builds .tflite files for tests, one operator at a time or at random.

net = Net("i8", seed)
y = OPERATORS["conv"](net, net.input(1, 8, 8, 3))
assert_follows_micro(net.save(path, y))
"""

from dataclasses import dataclass

import numpy as np
import pytest

from ferrule.check.tflite import MICRO, open_interpreter, pack
from ferrule.folder.interface import Interface
from ferrule.runtime.standalone import open_machine
from running import compile_for

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
pytest.importorskip("tflite_micro")

TYPES = {"f32": np.float32, "i8": np.int8, "i16": np.int16}
SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)


@dataclass(frozen=True)
class Tensor:
    index: int
    shape: tuple
    dtype: type
    scale: object = None
    zero: int = 0


class Net:
    """Activations span about -4 to 4, each with a scale and a zero point of its own."""

    def __init__(self, precision, seed=0, parent=None):
        self.precision, self.dtype = precision, TYPES[precision]
        self.is_quantised = precision != "f32"
        self.random = np.random.default_rng(seed)
        self.is_early = False
        """Whether weights have one scale, and a zero point."""
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []
        self.model = parent.model if parent else schema.ModelT()
        if not parent:
            self.model.version, self.model.subgraphs, self.model.operatorCodes = 3, [], []
            self.model.buffers = [schema.BufferT()]
        self.number = len(self.model.subgraphs)
        self.model.subgraphs.append(self.graph)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def tensor(self, shape, dtype, scale=None, zero=0, data=None, axis=0, is_variable=False):
        tensor = schema.TensorT()
        tensor.name = f"t{self.number}_{len(self.graph.tensors)}"
        tensor.shape, tensor.isVariable = [int(n) for n in shape], is_variable
        tensor.type = getattr(
            schema.TensorType, (dtype and np.dtype(dtype).name.upper()) or "RESOURCE"
        )
        if scale is not None:
            scale = np.float32(scale)
            tensor.quantization = q = schema.QuantizationParametersT()
            q.scale, q.quantizedDimension = np.ravel(scale).tolist(), axis
            q.zeroPoint = [int(zero)] * np.size(scale)
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(np.asarray(data, dtype).tobytes(), np.uint8)
        self.graph.tensors.append(tensor)
        return Tensor(len(self.graph.tensors) - 1, tuple(tensor.shape), dtype, scale, int(zero))

    def activation(self, shape, reach=4.0, **more):
        if not self.is_quantised:
            return self.tensor(shape, self.dtype, **more)
        scale = reach * self.random.uniform(0.6, 1.4) / np.iinfo(self.dtype).max
        zero = self.random.integers(-60, 60) if self.precision == "i8" else 0
        return self.tensor(shape, self.dtype, scale, zero, **more)

    def like(self, x, shape=None):
        return self.tensor(x.shape if shape is None else shape, x.dtype, x.scale, x.zero)

    def fixed(self, shape, scale, zero):
        """With the scale that an operator prescribes for int8."""
        if self.precision == "i16":
            return self.tensor(shape, np.int16, 2.0**-15)
        return self.tensor(shape, self.dtype, scale if self.is_quantised else None, zero)

    def noise(self, shape, dtype=None):
        dtype = dtype or self.dtype
        if dtype == np.float32:
            return self.random.standard_normal(shape)
        return self.random.integers(-np.iinfo(dtype).max, np.iinfo(dtype).max + 1, shape)

    def constant(self, shape):
        return self.activation(shape, 2.0, data=self.noise(shape))

    def integers(self, values):
        return self.tensor(np.shape(values), np.int32, data=values)

    def declare(self, x):
        self.graph.inputs.append(x.index)
        return x

    def input(self, *shape):
        return self.declare(self.activation(shape))

    def weights(self, shape, terms, axis=None, dtype=np.int8):
        if not self.is_quantised:
            return self.tensor(shape, np.float32, data=self.noise(shape) / np.sqrt(terms))
        axis, zero = (None, self.random.integers(-30, 30)) if self.is_early else (axis, 0)
        scale = self.random.uniform(0.7, 2, () if axis is None else shape[axis])
        scale /= np.iinfo(dtype).max * np.sqrt(terms)
        return self.tensor(shape, dtype, scale, zero, self.noise(shape, dtype), axis or 0)

    def bias(self, count, x, weights, dtype=None):
        real = self.random.standard_normal(count) / 2
        if not self.is_quantised:
            return self.tensor([count], np.float32, data=real)
        scale = x.scale * weights.scale
        dtype = dtype or (np.int32 if x.dtype == np.int8 else np.int64)
        return self.tensor([count], dtype, scale, data=np.rint(real / scale))

    def op(self, name, inputs, outputs, options=None, custom=None, **fields):
        code = schema.OperatorCodeT()
        code.builtinCode, code.customCode = getattr(schema.BuiltinOperator, name), custom
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator = schema.OperatorT()
        operator.opcodeIndex = len(self.model.operatorCodes)
        self.model.operatorCodes.append(code)
        operator.inputs = [-1 if x is None else x.index for x in inputs]
        operator.outputs = [y.index for y in (outputs if isinstance(outputs, list) else [outputs])]
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")()
            assert fields.keys() <= vars(operator.builtinOptions).keys()
            vars(operator.builtinOptions).update(fields)
        self.graph.operators.append(operator)
        return outputs

    def give(self, *outputs):
        self.graph.outputs = [y.index for y in outputs]
        return self.number

    def save(self, path, *outputs):
        self.give(*outputs)
        path.write_bytes(pack(self.model))
        return path


OPERATORS = {}
"""Each takes a net and an image, and gives an image, or else a tensor that ends a chain."""
PRECISIONS = {}
"""Those in which TensorFlow Lite Micro has the operator, and Ferrule follows it exactly."""


def operator(precisions="f32 i8 i16", name=None):
    def add(build):
        OPERATORS[name or build.__name__] = build
        PRECISIONS[name or build.__name__] = precisions.split()
        return build

    return add


def _fused(net):
    return {"fusedActivationFunction": net.pick(NONE, NONE, RELU, RELU6, RELU_N1_TO_1)}


def _window(net, x, dilates=True):
    """A kernel, the output's height and width, and the options."""
    kernel, strides = net.random.integers(1, 5, 2), net.random.integers(1, 4, 2)
    dilations = net.random.integers(1, 3, 2) if dilates else np.ones(2, int)
    starts = np.array(x.shape[1:3]) - (kernel - 1) * dilations
    padding = net.pick(SAME, VALID) if starts.min() > 0 else SAME
    sizes = -(-(np.array(x.shape[1:3]) if padding == SAME else starts) // strides)
    fields = {"padding": padding, "strideH": strides[0], "strideW": strides[1], **_fused(net)}
    if dilates:
        fields |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
    return kernel, sizes, fields


@operator()
def conv(net, x):
    kernel, sizes, fields = _window(net, x)
    groups = net.pick(1, 1, 2) if x.shape[3] % 2 == 0 else 1
    count, depth = groups * net.pick(1, 3, 4, 9, 17), x.shape[3] // groups
    weights = net.weights([count, *kernel, depth], kernel.prod() * depth, net.pick(0, 0, None))
    bias = net.bias(count, x, weights, net.pick(None, np.int32))
    y = net.activation([x.shape[0], *sizes, count])
    return net.op("CONV_2D", [x, weights, bias], y, "Conv2D", **fields)


@operator()
def depthwise(net, x):
    kernel, sizes, fields = _window(net, x)
    multiplier = net.pick(1, 1, 2)
    count = x.shape[3] * multiplier
    weights = net.weights([1, *kernel, count], kernel.prod(), 3)
    inputs = [x, weights, net.bias(count, x, weights)]
    y = net.activation([x.shape[0], *sizes, count])
    fields["depthMultiplier"] = multiplier
    return net.op("DEPTHWISE_CONV_2D", inputs, y, "DepthwiseConv2D", **fields)


@operator()
def transpose_conv(net, x):
    kernel, strides = net.random.integers(1, 5, 2), net.random.integers(1, 3, 2)
    padding, count = net.pick(SAME, VALID), net.pick(2, 5)
    sizes = x.shape[1:3] * strides + (padding == VALID) * np.maximum(kernel - strides, 0)
    weights = net.weights([count, *kernel, x.shape[3]], kernel.prod() * x.shape[3] / 2, 0)
    y = net.activation([x.shape[0], *sizes, count])
    inputs = [net.integers(y.shape), weights, x, net.bias(count, x, weights)]
    fields = {"padding": padding, "strideH": strides[0], "strideW": strides[1], **_fused(net)}
    return net.op("TRANSPOSE_CONV", inputs, y, "TransposeConv", **fields)


@operator()
def dense(net, x):
    count = net.pick(1, 6, 19)
    weights = net.weights([count, x.shape[3]], x.shape[3], net.pick(0, None))
    bias = net.pick(None, net.bias(count, x, weights), net.bias(count, x, weights, np.int32))
    y = net.activation([*x.shape[:3], count])
    fields = {"keepNumDims": True, **_fused(net)}
    return net.op("FULLY_CONNECTED", [x, weights, bias], y, "FullyConnected", **fields)


@operator()
def batch_matmul(net, x):
    y = net.activation([*x.shape[:3], x.shape[2]], 6 * np.sqrt(x.shape[3]))
    return net.op("BATCH_MATMUL", [x, x], y, "BatchMatMul", adjY=True)


def _add_pool(name, precisions):
    @operator(precisions, name.lower())
    def build(net, x):
        kernel, sizes, fields = _window(net, x, dilates=False)
        y = net.like(x, [x.shape[0], *sizes, x.shape[3]])
        return net.op(
            name, [x], y, "Pool2D", filterHeight=kernel[0], filterWidth=kernel[1], **fields
        )


def _add_binary(name, precisions, options=None, keeps_scale=False):
    @operator(precisions, name.lower())
    def build(net, x):
        shape = net.pick(x.shape, x.shape[3:], (1, 1, x.shape[2], 1))
        if keeps_scale:
            other = net.tensor(shape, x.dtype, x.scale, x.zero, net.noise(shape))
            return net.op(name, [x, other], net.like(x))
        other = net.constant(shape) if net.pick(0, 1) else net.input(*shape)
        fields = _fused(net) if options else {}
        return net.op(name, [x, other], net.activation(x.shape, 6), options, **fields)


def _add_comparison(name):
    @operator("f32 i8", name.lower())
    def build(net, x):
        return net.op(name, [x, net.constant(x.shape[3:])], net.tensor(x.shape, np.bool_))


def _add_unary(name, precisions, output=lambda net, x: net.activation(x.shape), *options, **fields):
    operator(precisions, name.lower())(
        lambda net, x: net.op(name, [x], output(net, x), *options, **fields)
    )


def _add_reduction(name, precisions, keeps_scale=False):
    @operator(precisions, name.lower())
    def build(net, x):
        axes = net.pick([1, 2], [3], [-3], [1, 3])
        shape = [1 if i in axes or i - 4 in axes else n for i, n in enumerate(x.shape)]
        y = net.like(x, shape) if keeps_scale else net.activation(shape, 12 if name == "SUM" else 2)
        return net.op(name, [x, net.integers(axes)], y, "Reducer", keepDims=True)


def _add_resize(name, options, precisions):
    @operator(precisions, name.lower())
    def build(net, x):
        sizes = net.random.integers(1, 12, 2)
        corners, half = net.pick((False, False), (True, False), (False, name == "RESIZE_BILINEAR"))
        y = net.like(x, [x.shape[0], *sizes, x.shape[3]])
        fields = {"alignCorners": corners, "halfPixelCenters": half}
        return net.op(name, [x, net.integers(sizes)], y, options, **fields)


_ALL = "f32 i8 i16"
_add_pool("AVERAGE_POOL_2D", _ALL)
_add_pool("MAX_POOL_2D", _ALL)
_add_pool("L2_POOL_2D", "f32")
for _name in ("ADD", "SUB", "MUL"):
    _add_binary(_name, _ALL, _name.title())
_add_binary("SQUARED_DIFFERENCE", _ALL)
_add_binary("PRELU", "f32 i8")
_add_binary("MAXIMUM", _ALL, keeps_scale=True)
_add_binary("MINIMUM", _ALL, keeps_scale=True)
for _name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
    _add_comparison(_name)
for _name in ("CEIL", "COS", "FLOOR", "NEG", "ROUND", "SIN", "SQUARE", "EXP"):
    _add_unary(_name, "f32")
_add_unary("ABS", _ALL)
_add_unary("ELU", "f32 i8")
_add_unary("HARD_SWISH", "f32 i8")
_add_unary("RELU", _ALL)
_add_unary("RELU6", _ALL, Net.like)
_add_unary("QUANTIZE", "i8 i16")
_add_unary("LEAKY_RELU", _ALL, lambda net, x: net.activation(x.shape), "LeakyRelu", alpha=0.3)
_add_unary("LOGISTIC", _ALL, lambda net, x: net.fixed(x.shape, 1 / 256, -128))
_add_unary("TANH", _ALL, lambda net, x: net.fixed(x.shape, 1 / 128, 0))
_add_unary("SOFTMAX", _ALL, lambda net, x: net.fixed(x.shape, 1 / 256, -128), "Softmax", beta=1.3)
_add_unary("LOG_SOFTMAX", "f32 i8", lambda net, x: net.fixed(x.shape, 1 / 16, 127))
_add_unary("L2_NORMALIZATION", "f32 i8", lambda net, x: net.fixed(x.shape, 1 / 128, 0), "L2Norm")
_add_reduction("MEAN", _ALL)
_add_reduction("SUM", _ALL)
_add_reduction("REDUCE_MAX", "f32 i8", keeps_scale=True)
_add_reduction("REDUCE_MIN", "f32 i8", keeps_scale=True)
_add_resize("RESIZE_BILINEAR", "ResizeBilinear", "f32 i8")
_add_resize("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor", _ALL)


@operator("f32 i8")
def rsqrt(net, x):
    positive = net.op("ABS", [x], net.activation(x.shape))
    if not net.is_quantised:
        one = net.tensor([1], np.float32, data=[1])
        positive = net.op("ADD", [positive, one], net.like(x), "Add")
    return net.op("RSQRT", [positive], net.activation(x.shape))


@operator("f32")
def divisions(net, x):
    by = net.tensor([x.shape[3]], np.float32, data=net.random.choice([-1.5, 0.7, 2], x.shape[3]))
    parts = [net.op(name, [x, by], net.like(x)) for name in ("FLOOR_DIV", "FLOOR_MOD")]
    return net.op("ADD_N", [*parts, net.op("DIV", [x, by], net.like(x), "Div")], net.like(x))


@operator("i8")
def div(net, x):
    """Micro stops at a divisor of zero, and shifts too far where the output's steps are coarse."""
    values = net.random.integers(1, 120, x.shape[2:]) * net.random.choice([-1, 1], x.shape[2:])
    by = net.tensor(x.shape[2:], np.int8, 0.011, 5, data=values + 5)
    y = net.tensor(x.shape, np.int8, x.scale * net.random.uniform(0.4, 0.7), -9)
    return net.op("DIV", [x, by], y, "Div", **_fused(net))


@operator("i16")
def prelu_of_shorts(net, x):
    alpha = net.tensor(x.shape[3:], np.int8, 0.004, data=net.noise(x.shape[3:], np.int8))
    return net.op("PRELU", [x, alpha], net.activation(x.shape))


@operator("f32 i8")
def add_n(net, x):
    return net.op("ADD_N", [x, net.declare(net.like(x)), x], net.activation(x.shape, 9))


@operator("i8 i16")
def through_floats(net, x):
    real = net.op("DEQUANTIZE", [x], net.tensor(x.shape, np.float32))
    return net.op("QUANTIZE", [real], net.activation(x.shape))


@operator("f32 i8")
def cumsum(net, x):
    fields = {"exclusive": net.pick(True, False), "reverse": net.pick(True, False)}
    y = net.activation(x.shape, 9)
    return net.op("CUMSUM", [x, net.integers(net.pick(1, -1))], y, "Cumsum", **fields)


@operator("f32 i8")
def arg_extreme(net, x):
    name, y = net.pick("Max", "Min"), net.tensor(x.shape[:3], np.int32)
    fields = {"outputType": schema.TensorType.INT32}
    return net.op(f"ARG_{name.upper()}", [x, net.integers([3])], y, f"Arg{name}", **fields)


@operator()
def select(net, x):
    mask = net.tensor(x.shape, np.bool_, data=net.random.integers(2, size=x.shape))
    return net.op("SELECT_V2", [mask, x, net.declare(net.like(x))], net.like(x))


@operator()
def pad(net, x):
    amounts = net.random.integers(0, 3, (4, 2)) * [[0], [1], [1], [net.pick(0, 1)]]
    y = net.like(x, x.shape + amounts.sum(1))
    if net.pick(0, 1):
        return net.op("PAD", [x, net.integers(amounts)], y)
    return net.op(
        "PADV2", [x, net.integers(amounts), net.tensor([1], x.dtype, x.scale, x.zero, [3])], y
    )


@operator("f32 i8")
def mirror_pad(net, x):
    mode = net.pick(0, 1)
    amounts = np.array([net.random.integers(0, min(n + mode, 3), 2) for n in x.shape])
    amounts[0] = 0
    y = net.like(x, x.shape + amounts.sum(1))
    return net.op("MIRROR_PAD", [x, net.integers(amounts)], y, "MirrorPad", mode=mode)


@operator()
def split_and_join(net, x):
    axis = net.pick(1, 2, 3)
    sizes = [x.shape[axis] // 3 + 1, x.shape[axis] * 2 - x.shape[axis] // 3 - 1]
    shapes = [[*x.shape[:axis], n, *x.shape[axis + 1 :]] for n in (*sizes, sum(sizes))]
    both = net.op("CONCATENATION", [x, x], net.like(x, shapes[2]), "Concatenation", axis=axis - 4)
    inputs = [both, net.integers([-1, sizes[1]]), net.integers(axis)]
    parts = net.op("SPLIT_V", inputs, [net.like(x, s) for s in shapes[:2]], "SplitV", numSplits=2)
    y = net.op("CONCATENATION", parts[::-1], net.like(both), "Concatenation", axis=axis)
    return net.op("SPLIT", [inputs[2], y], [net.like(x), net.like(x)], "Split", numSplits=2)[1]


@operator()
def pack_and_unpack(net, x):
    other, axis = net.declare(net.like(x)), net.pick(0, 2, 4)
    stack = net.like(x, [*x.shape[:axis], 2, *x.shape[axis:]])
    net.op("PACK", [other, x], stack, "Pack", valuesCount=2, axis=axis)
    return net.op("UNPACK", [stack], [net.like(x), net.like(x)], "Unpack", num=2, axis=axis)[1]


@operator()
def strided_slice(net, x):
    steps = [1, net.pick(1, 2, -1), net.pick(1, -2), 1]
    begins = [0, net.pick(0, -1), 0, x.shape[3] // 3]
    ends = [x.shape[0], 99 * np.sign(steps[1]), 0, 99]
    slices = [slice(*s) for s in zip(begins, ends, steps, strict=True)]
    slices[2] = slice(None, None, steps[2])
    y = net.like(x, np.empty(x.shape)[tuple(slices)].shape)
    inputs = [x, *map(net.integers, (begins, ends, steps))]
    return net.op("STRIDED_SLICE", inputs, y, "StridedSlice", beginMask=4, endMask=4)


@operator()
def cut_and_turn(net, x):
    starts, order = (
        [0, x.shape[1] // 2, 0, x.shape[3] // 3],
        [0, *net.random.permutation([1, 2, 3])],
    )
    inputs = [x, net.integers(starts), net.integers([-1] * 4)]
    cut = net.op("SLICE", inputs, net.like(x, np.subtract(x.shape, starts)))
    turned = net.op("TRANSPOSE", [cut, net.integers(order)], net.like(x, np.take(cut.shape, order)))
    y = net.op("REVERSE_V2", [turned, net.integers([2])], net.like(turned))
    return net.op("RESHAPE", [y, net.integers(cut.shape)], net.like(cut))


@operator("f32 i8")
def blocks(net, x):
    if net.is_quantised:  # Micro does not pad with the zero point.
        x = net.op("QUANTIZE", [x], net.tensor(x.shape, x.dtype, x.scale))
    n, height, width, depth = x.shape
    amounts = net.integers([[height % 2, 2], [0, width % 2]])
    half = [(height + height % 2) // 2 + 1, (width + width % 2) // 2]
    two = net.integers([2, 2])
    batch = net.op("SPACE_TO_BATCH_ND", [x, two, amounts], net.like(x, [4 * n, *half, depth]))
    y = net.like(x, [n, 2 * half[0], 2 * half[1], depth])
    net.op("BATCH_TO_SPACE_ND", [batch, two, net.integers([[0, 0], [0, 0]])], y)
    deep = net.op(
        "SPACE_TO_DEPTH", [y], net.like(x, [n, *half, 4 * depth]), "SpaceToDepth", blockSize=2
    )
    turned = net.op("REVERSE_V2", [deep, net.integers([3])], net.like(deep))
    return net.op("DEPTH_TO_SPACE", [turned], net.like(y), "DepthToSpace", blockSize=2)


@operator("f32 i8")
def gathers(net, x):
    rows = net.integers(net.random.integers(x.shape[2], size=5))
    y = net.op("GATHER", [x, rows], net.like(x, [*x.shape[:2], 5, x.shape[3]]), "Gather", axis=2)
    places = net.integers(net.random.integers(0, y.shape[:2], (1, 3, 2)))
    return net.op("GATHER_ND", [y, places], net.like(x, [1, 3, *y.shape[2:]]))


@operator()
def lstm(net, x):
    units, is_time_major = net.pick(3, 8), net.pick(True, False)
    shape = [x.shape[0] * x.shape[1], *x.shape[2:]]
    sequence = net.op("RESHAPE", [x, net.integers(shape)], net.like(x, shape))
    state = [shape[is_time_major], units]
    hidden = net.activation(state, 1, is_variable=True)
    cell_type = np.int16 if net.is_quantised else np.float32
    cell_scale = 2.0 ** net.pick(-11, -12, -13) if net.is_quantised else None
    cell = net.tensor(state, cell_type, cell_scale, is_variable=True)
    weights = [net.weights([units, n], n) for n in [shape[2]] * 4 + [units] * 4]
    biases = [net.bias(units, x, w) for w in weights[:4]]
    inputs = [sequence, *weights, *[None] * 3, *biases, None, None, hidden, cell, *[None] * 4]
    y = net.like(hidden, [*shape[:2], units])
    fields = {"fusedActivationFunction": TANH, "cellClip": net.pick(0, 1.5)}
    name = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    net.op(name, inputs, y, "UnidirectionalSequenceLSTM", timeMajor=is_time_major, **fields)
    return net.op("RESHAPE", [y, net.integers([1, *y.shape])], net.like(y, [1, *y.shape]))


@operator("f32 i8")
def svdf(net, x):
    rank, units, length = net.pick(1, 2), 5, 4
    shape = [x.shape[0] * x.shape[1], x.shape[2] * x.shape[3]]
    flat = net.op("RESHAPE", [x, net.integers(shape)], net.like(x, shape))
    dtype = net.pick(np.int8, np.int16) if net.is_quantised else np.float32
    scale = 5 / np.iinfo(dtype).max if net.is_quantised else None
    memory = net.tensor([shape[0], length * units * rank], dtype, scale, is_variable=True)
    features = net.weights([units * rank, shape[1]], shape[1])
    over_time = net.weights([units * rank, length], length * rank * 16, dtype=dtype)
    inputs = [flat, features, over_time, net.bias(units, memory, over_time, np.int32), memory]
    y = net.activation([shape[0], units], 1)
    return net.op("SVDF", inputs, y, "SVDF", rank=rank, fusedActivationFunction=RELU)


def as_unsigned(net):
    """Makes every int8 tensor the uint8 that stands for the same numbers, as in early models."""
    for tensor in net.graph.tensors:
        if tensor.type == schema.TensorType.INT8:
            tensor.type = schema.TensorType.UINT8
            tensor.quantization.zeroPoint = [zero + 128 for zero in tensor.quantization.zeroPoint]
            if tensor.buffer:
                net.model.buffers[tensor.buffer].data = net.model.buffers[tensor.buffer].data ^ 128


def operators_in(precision):
    return [name for name in OPERATORS if precision in PRECISIONS[name]]


def random_graph(path, precision, seed, length=8):
    """A chain of operators, with a residual sum now and then. Every result is an output."""
    net = Net(precision, seed)
    # A step in a float's value would make a last bit of its input count.
    steps = (
        "floor",
        "ceil",
        "round",
        "divisions",
        "exp",
        "arg_extreme",
        "equal",
        "less",
        "greater",
    )
    names = [
        name
        for name in operators_in(precision)
        if precision != "f32" or not any(word in name for word in steps)
    ]
    names += ["conv", "depthwise", "dense"] * 5
    chain = [net.input(1, *net.random.integers(3, 10, 2), net.pick(1, 3, 4, 8, 18))]
    outputs = []
    while len(outputs) < length:
        y = OPERATORS[net.pick(*names)](net, chain[-1])
        outputs.append(y)
        if len(y.shape) != 4 or y.dtype != net.dtype or np.prod(y.shape) > 4000:
            continue
        if (earlier := [x for x in chain if x.shape == y.shape]) and net.pick(0, 1):
            y = net.op("ADD", [y, earlier[0]], net.activation(y.shape, 6), "Add")
        chain.append(y)
    return net.save(path, *dict.fromkeys([*outputs[length // 2 :], chain[-1]]))


def samples_for(interface, count, seed=0):
    """Noise, but for one flat sample and one of extremes."""
    random = np.random.default_rng(seed)

    def draw(info, number):
        if info.dtype.kind == "f":
            values = random.standard_normal(info.max_shape)
        elif info.dtype.kind == "b":
            values = random.integers(2, size=info.max_shape)
        else:
            limits = np.iinfo(info.dtype)
            values = random.integers(limits.min, limits.max + 1, info.max_shape)
            if number == 2:
                values = np.where(values < 0, limits.min, limits.max)
        return np.full(info.max_shape, values.flat[0] if number == 1 else values, info.dtype)

    return [[draw(info, number) for info in interface.inputs] for number in range(count)]


def assert_follows_micro(path, cpu="generic", count=6, labels=None, judge=MICRO, **options):
    """Integers must be equal. The samples are one stream, so a state is tested too."""
    artifact = compile_for(path, cpu, **options)
    cuts = {name: options[name] for name in ("shapes", "state") if name in options}
    reference = open_interpreter(path.read_bytes(), path.name, **cuts)
    assert reference.name == judge
    samples = samples_for(Interface(artifact.manifest), count)
    with open_machine(artifact) as machine:
        results = machine.stream(samples)
    wrong = {}
    for ours, theirs in zip(results, reference.stream(samples), strict=True):
        for index, (x, y) in enumerate(zip(ours, theirs, strict=True)):
            limit = 1e-4 * np.abs(y).max() + 1e-6 if y.dtype.kind == "f" else 0
            error = np.abs(x.astype(np.float64) - y.reshape(x.shape)).max()
            if x.dtype != y.dtype or not error <= limit:
                wrong[labels[index] if labels else index] = error
    assert not wrong, wrong
    return artifact
