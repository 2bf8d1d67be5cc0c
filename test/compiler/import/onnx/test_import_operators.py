"""The meaning of each family of operators, through the reference lowering, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

from graphs import Graph
from running import assert_close, assert_matches, onnx_reference, run

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu
    HardSigmoid HardSwish LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin
    Sinh Softplus Softsign Sqrt Tan Tanh ThresholdedRelu"""


def check(g, outputs, inputs=None):
    assert_matches(g.model(*outputs), inputs, reference_after="import")


def test_unary_operators():
    g = Graph()
    x = g.input("x", (40,))
    outputs = [g.node(op, x) for op in UNARY.split()]
    outputs += [g.Gelu(x, approximate="tanh"), g.Clip(x, None, 1.0), g.Clip(x, 2.0, 1.0)]
    check(g, outputs, [np.arange(-5, 5, 0.25, np.float32)])


def test_nan_and_infinity_propagate():
    g = Graph()
    x = g.input("x", (4,))
    outputs = [g.Relu(x), g.Clip(x, 0.0, 6.0), g.Max(x, 1.0), g.Sigmoid(x), g.Softplus(x)]
    outputs += [g.ReduceMax(x), g.IsNaN(x), g.IsInf(x, detect_negative=0)]
    nan, inf = np.nan, np.inf
    actual = run(g.model(*outputs), [np.float32([nan, inf, -inf, 200])], reference_after="import")
    expected = [[nan, inf, 0, 200], [nan, 6, 0, 6], [nan, inf, 1, 200], [nan, 1, 0, 1]]
    expected += [[nan, inf, 0, 200], [nan], [1, 0, 0, 0], [0, 1, 0, 0]]
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint64])
def test_integers_keep_their_sign(dtype):
    g = Graph()
    a, b = g.input("a", (6, 1), dtype), g.input("b", (4,), dtype)
    binary = ("Add", "Sub", "Mul", "Mod", "Max", "Min", "Less", "Equal", "BitwiseXor")
    outputs = [g.node(op, a, b) for op in binary]
    outputs += [g.Mod(a, b, fmod=1), g.Where(g.Not(g.Greater(a, b)), a, b), g.ArgMax(a), g.Sign(a)]
    casts = (onnx.TensorProto.DOUBLE, onnx.TensorProto.INT16, onnx.TensorProto.BOOL)
    outputs += [g.Cast(a, to=to) for to in casts]
    inputs = [np.array([[-100], [-7], [0], [5], [99], [127]]), np.array([-3, 1, 7, 100])]
    inputs = [values.astype(dtype) for values in inputs]
    model = g.model(*outputs)
    actual = run(model, inputs, reference_after="import")
    for name, ours, theirs in zip(outputs, actual, onnx_reference(model, inputs), strict=True):
        assert_close(ours, theirs, name=name)


def test_no_input_makes_the_code_trap_or_leave_its_buffers():
    g = Graph()
    a, b = g.input("a", (4,), np.int64), g.input("b", (4,), np.int64)
    outputs = [g.Div(a, b), g.Mod(a, b), g.Gather([10.0, 20.0, 30.0], a)]
    inputs = [np.int64([-(2**63), 7, -7, -2]), np.int64([-1, 0, 2, 3])]
    quotient, rest, gathered = run(
        g.model(*outputs), inputs, "generic", sanitize=True, reference_after="import"
    )
    assert quotient[2:].tolist() == [-3, 0]
    assert rest[2:].tolist() == [1, 1]
    assert gathered.tolist() == [10, 30, 10, 20]


def test_reductions_and_normalisations():
    g = Graph()
    x = g.input("x", (2, 4, 3, 5))
    kinds = ("L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
    outputs = [g.node(f"Reduce{kind}", x, [-1, 1], keepdims=0) for kind in kinds]
    variance = g.random.uniform(0.5, 2, 4).astype(np.float32)
    outputs += [
        g.ReduceMax(x, [2, 3]),
        g.ReduceMean(x),
        g.ReduceSum(x, noop_with_empty_axes=1),
        g.ArgMin(x, axis=2, select_last_index=1),
        g.Softmax(x, axis=1),
        g.LogSoftmax(x),
        g.Hardmax(x, axis=1),
        g.CumSum(x, 2, exclusive=1, reverse=1),
        g.BatchNormalization(x, g.weights(4), g.weights(4), g.weights(4), variance),
        g.InstanceNormalization(x, g.weights(4), g.weights(4)),
        g.GroupNormalization(x, g.weights(4), g.weights(4), num_groups=2),
        *g.LayerNormalization(x, g.weights(3, 5), g.weights(3, 5), axis=-2, outputs=3),
        g.LpNormalization(x, axis=1),
        g.MeanVarianceNormalization(x),
        g.LRN(x, size=3, alpha=0.5),
        g.LpPool(x, kernel_shape=[2, 2], p=3),
        g.Einsum(x, x, equation="b...i,c...i->...bc"),
    ]
    check(g, outputs)


def test_data_movement_and_indexing():
    g = Graph()
    x = g.input("x", (2, 4, 4, 6))
    outputs = [g.Pad(x, [0, 0, 2, 1, 0, 1, 3, -2], mode=mode) for mode in ("reflect", "edge")]
    rows = [[1, -1], [0, 2]]
    outputs += [
        g.Pad(x, [2, 3], None, [-1], mode="wrap"),
        g.Pad(x, [1, 0], 1.5, [1]),
        *g.Split(x, axis=1, num_outputs=2, outputs=2),
        *g.Split(x, [1, 0, 5], axis=-1, outputs=3),
        g.Transpose(g.Reshape(x, [0, 2, -1, 6]), perm=[0, 2, 1, 3]),
        g.Squeeze(g.Unsqueeze(g.Flatten(x, axis=0), [-1, 0])),
        g.Expand(g.Gather(x, [2], axis=2), [3, 1, 1, 5, 1]),
        g.Tile(x, [1, 2, 1, 3]),
        g.DepthToSpace(x, blocksize=2, mode="CRD"),
        g.SpaceToDepth(x, blocksize=2),
        g.Trilu(x, 1, upper=0),
        g.Gather(x, rows, axis=-1),
        g.GatherND(x, rows),
        g.GatherElements(x, g.ArgMax(x, axis=1), axis=1),
        g.ScatterND(x, rows, g.weights(2, 4, 6)),
        g.ScatterND(x, [[1, 2], [1, 2]], g.weights(2, 4, 6), reduction="add"),
        g.ScatterElements(x, g.ArgMax(x, axis=1), g.weights(2, 1, 4, 6), axis=1),
        g.OneHot(g.ArgMax(x, axis=3, keepdims=0), 6, [-1.0, 2.0], axis=1),
        *g.TopK(g.Round(x), [3], outputs=2),
        g.GridSample(x, g.weights(2, 3, 1, 2), padding_mode="reflection"),
    ]
    check(g, outputs)


def test_interpolating_resizes():
    g = Graph()
    x = g.input("x", (1, 2, 5, 8))
    outputs = [
        g.Resize(x, None, None, [1, 2, 9, 3], mode=mode, coordinate_transformation_mode=transform)
        for mode in ("linear", "cubic")
        for transform in ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel")
    ]
    outputs += [
        g.Resize(x, None, [1, 1, 0.6, 0.3], mode="linear", antialias=1),
        g.Resize(x, None, [1, 1, 2.5, 2.0], mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5),
    ]
    check(g, outputs)


def test_attention_with_shared_heads_a_past_and_rotary_embedding():
    g = Graph(opset=23)
    q, k, v = (g.input(name, (2, heads, 3, 4)) for name, heads in (("q", 4), ("k", 2), ("v", 2)))
    q = g.RotaryEmbedding(q, g.weights(9, 2), g.weights(9, 2), [[0, 1, 2], [4, 5, 8]])
    past = g.weights(2, 2, 2, 4), g.weights(2, 2, 2, 4)
    outputs = g.Attention(q, k, v, g.weights(3, 5), *past, outputs=3)
    outputs += [g.Attention(q, k, v, is_causal=1), g.RMSNormalization(q, g.weights(4))]
    check(g, outputs)


@pytest.mark.parametrize("opset", [7, 9])
def test_old_opsets_take_attributes_where_new_ones_take_inputs(opset):
    g = Graph(opset=opset)
    x = g.input("x", (1, 2, 3, 4))
    scales = [1.0, 1.0, 2.0, 1.5]
    outputs = [
        g.Clip(x, min=-0.5),
        g.Pad(x, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=3.0),
        g.Slice(x, starts=[1, -3], ends=[9, -1], axes=[2, 3]),
        *g.Split(x, axis=3, split=[1, 3], outputs=2),
        g.Unsqueeze(g.Squeeze(x, axes=[0]), axes=[3]),
        g.ReduceSum(x, axes=[1]),
        g.ReduceMean(x, axes=[2, 3], keepdims=0),
        g.LogSoftmax(x, axis=2),
        g.Hardmax(x),
        g.Dropout(x, ratio=0.3),
        *g.TopK(x, k=2, outputs=2),
    ]
    for mode in ("nearest", "linear"):
        outputs.append(
            g.Upsample(x, scales=scales, mode=mode)
            if opset < 9
            else g.Upsample(x, scales, mode=mode)
        )
    check(g, outputs)


def test_quantisation_with_parameters_known_late_or_in_blocks():
    g = Graph()
    x, scale = g.input("x", (2, 5)), g.input("scale", ())
    scales, zeros = np.float32([[0.5, 0.25, 1], [2, 0.1, 0.3]]), np.int8([[0, 3, -4], [9, 0, 1]])
    blocked = g.QuantizeLinear(x, scales, zeros, block_size=2)
    outputs = [
        g.QuantizeLinear(x, scale, np.int8(0)),
        g.DequantizeLinear(blocked, scales, zeros, block_size=2),
        *g.DynamicQuantizeLinear(x, outputs=3),
    ]
    outputs.append(
        g.MatMulInteger(outputs[2], np.int8([[1], [-2], [3], [127], [-128]]), outputs[4])
    )
    values = np.float32([[0.25, 0.75, 1.25, 1.75, 90], [-0.25, -90, 3.1, 0, 7]])
    check(g, outputs, [values, np.array(0.5, np.float32)])


def test_qlinear_operators_are_within_one_unit():
    g = Graph()
    x = (g.input("x", (1, 4, 6, 6), np.uint8), 0.02, np.uint8(120))
    flat = (g.Reshape(x[0], [4, 36]), *x[1:])
    y = (0.031, np.uint8(131))
    scales = g.random.uniform(0.001, 0.002, 3).astype(np.float32)
    bias = np.int32([900, -2000, 31])

    def weights(*shape):
        return g.random.integers(-60, 60, shape, dtype=np.int8), scales, np.zeros(3, np.int8)

    def contrib(op, *inputs, **attributes):
        return g.node(op, *inputs, domain="com.microsoft", **attributes)

    outputs = [
        g.QLinearConv(*x, *weights(3, 4, 3, 3), *y, bias, pads=[1] * 4),
        g.QLinearMatMul(*flat, *weights(36, 3), *y),
        contrib("QGemm", *flat, *weights(3, 36), bias, *y, transB=1, alpha=0.5),
        contrib("QLinearAdd", *x, x[0], 0.01, np.uint8(7), *y),
        contrib("QLinearMul", *x, *x, *y),
        contrib("QLinearConcat", *y, *x, x[0], *y, axis=1),
        contrib("QLinearSigmoid", *x, *y),
        contrib("QLinearLeakyRelu", *x, *y, alpha=0.2),
        contrib("QLinearSoftmax", *x, 1 / 256, np.uint8(0), axis=1, opset=13),
        contrib("QLinearAveragePool", *x, *y, kernel_shape=[2, 2]),
        contrib("QLinearGlobalAveragePool", *x, *y, channels_last=1),
    ]
    check(g, [g.DequantizeLinear(output, 1.0) for output in outputs])


def test_local_functions_and_unsorted_nodes():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21, "local" : 1]>
        main (float[4] x) => (float[4] z) <float top = {1}> {
            z = local.Bounded <slope = 0.5> (y, top)
            y = local.Bounded (x)
        }
        <domain: "local", opset_import: ["" : 21]>
        Bounded <slope: float = 0.25> (x, limit) => (y) {
            leaky = LeakyRelu <alpha: float = @slope> (x)
            y = Clip (leaky, "", limit)
        }""")
    (z,) = run(model, [np.float32([-8, -1, 0.5, 3])], reference_after="import")
    assert z.tolist() == [-1, -0.125, 0.5, 1]
