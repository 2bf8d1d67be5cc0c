"""The operators that ONNX Runtime's optimisers and quantisers write, against ONNX Runtime."""

import functools

import numpy as np
import onnx
import pytest

import ferrule
from graphs import Graph
from running import assert_close, assert_matches, compile_for, onnx_runtime


class RuntimeGraph(Graph):
    """`g.ms.FusedConv(...)` adds a node of the domain com.microsoft."""

    @property
    def ms(self):
        graph = self

        class Domain:
            def __getattr__(self, op):
                return functools.partial(graph.node, op, domain="com.microsoft")

        return Domain()

    def normal(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def codes(self, *shape, dtype=np.uint8):
        low = -64 if dtype == np.int8 else 0
        return self.random.integers(low, 64 if low else 256, shape).astype(dtype)

    def scales(self, *shape):
        return np.asarray(self.random.uniform(0.01, 0.02, shape), np.float32)


def check(g, outputs, *cases, tolerance=1e-4):
    model = g.model(*outputs)
    with ferrule.VirtualMachine(compile_for(model, "generic").path) as vm:
        for inputs in cases or [vm.interface.random_inputs(0, size=0.2)]:
            pairs = zip(outputs, vm.run(inputs), onnx_runtime(model, inputs), strict=True)
            for name, ours, theirs in pairs:
                assert_close(ours, theirs, tolerance, name)


def test_fused_layers():
    g = RuntimeGraph()
    x, a, stack = g.input("x", (1, 2, 5, 5)), g.input("a", (3, 4)), g.input("s", (3, 2, 4, 5))
    w, b = g.weights(2, 2, 3, 3), g.weights(2)
    kinds = {"Relu": [], "Tanh": [], "LeakyRelu": [0.2], "Clip": [-0.5, 1.0]}
    kinds |= {"HardSigmoid": [0.3, 0.4]}
    outputs = [
        g.ms.FusedConv(x, w, b, activation=name, **({"activation_params": p} if p else {}))
        for name, p in kinds.items()
    ]
    outputs += [
        g.ms.FusedConv(x, w, b, x, activation="Relu", pads=[1] * 4),
        g.ms.FusedGemm(a, g.weights(5, 4), g.weights(5), transB=1, activation="Sigmoid"),
        g.ms.FusedGemm(a, g.weights(4, 5), activation="LeakyRelu", activation_alpha=0.3),
        g.ms.FusedMatMul(a, a, transA=1, alpha=0.5),
        g.ms.FusedMatMul(stack, stack, transB=1, transBatchA=1, transBatchB=1),
        g.ms.BiasGelu(a, g.weights(4)),
        g.ms.FastGelu(a, g.weights(4)),
        g.ms.FastGelu(a),
        g.ms.QuickGelu(a),
        g.ms.QuickGelu(a, alpha=1.0),
    ]
    check(g, outputs)


def test_skip_norms():
    g = RuntimeGraph()
    x, skip = g.input("x", ("b", "n", 8)), g.input("skip", (None, None, 8))
    gamma, beta, bias = (g.weights(8) for _ in range(3))
    full = g.ms.SkipLayerNormalization(x, skip, gamma, beta, bias, outputs=["y", "", "", "sum"])
    plain = g.ms.SkipSimplifiedLayerNormalization(
        x, skip, gamma, bias, epsilon=0.1, outputs=["rms", "", "", "rms_sum"]
    )
    check(g, [*full[::3], *plain[::3], g.ms.SkipLayerNormalization(x, skip, gamma)])


def test_a_simplified_norm_in_the_standard_domain():
    g = RuntimeGraph(opset=17)
    y = g.SimplifiedLayerNormalization(g.input("x", (3, 8)), g.weights(8), epsilon=0.1, axis=-1)
    check(g, [y])


def test_embedding_norms():
    g = RuntimeGraph()
    ids, kinds, mask = (g.input(name, ("b", "n"), np.int32) for name in ("ids", "kinds", "mask"))
    shapes = [(9, 8), (6, 8), (2, 8), (8,), (8,)]
    tables = [g.weights(*shape) for shape in shapes]
    outputs = g.ms.EmbedLayerNormalization(ids, kinds, *tables, mask, outputs=3)
    outputs += g.ms.EmbedLayerNormalization(
        ids, None, *tables[:2], None, *tables[3:], None, kinds, outputs=2
    )
    parameters = [g.scales() for _ in shapes] + [g.codes() for _ in shapes]
    bytes_ = [g.codes(*shape) for shape in shapes]
    outputs += g.ms.QEmbedLayerNormalization(ids, kinds, *bytes_, mask, *parameters, outputs=2)
    inputs = [[[1, 8, 3, 0], [2, 2, 7, 0]], [[0, 0, 1, 1]] * 2, [[1, 1, 1, 1], [1, 1, 0, 0]]]
    check(g, outputs, list(np.int32(inputs)))


@pytest.mark.parametrize("is_causal", [0, 1])
def test_attention_with_each_kind_of_mask(is_causal):
    g = RuntimeGraph()
    x, past = g.input("x", (2, 3, 8)), g.input("past", (2, 2, 2, 2, 4))
    w, b = g.weights(8, 24), g.weights(24)
    options = {"num_heads": 2, "unidirectional": is_causal}
    raw = np.int32([[1, 1, 1], [1, 0, 1]])
    masks = [None, np.int32([3, 2]), np.int32([3, 2, 0, 0]), raw, np.stack([raw] * 3, 1)]
    outputs = [g.ms.Attention(x, w, b, mask, **options) for mask in masks]
    outputs += g.ms.Attention(x, w, b, np.int32([5, 4, 1, 2]), past, outputs=2, **options)
    outputs += [
        g.ms.Attention(x, w, b, raw, None, g.normal(1, 2, 3, 3), scale=0.7, **options),
        g.ms.Attention(x, w, b, qkv_hidden_sizes=[6, 6, 12], **options),
    ]
    check(g, outputs)


def test_multi_head_attention_with_a_cache():
    g = RuntimeGraph()
    q, k, v = (g.input(name, ("b", "n", 8)) for name in "qkv")
    past = [g.input(name, ("b", 2, "past", 4)) for name in ("keys", "values")]
    mask, memory = g.input("mask", ("b", "total"), np.int32), g.input("memory", ("b", 2, 5, 4))
    outputs = g.ms.MultiHeadAttention(
        q, k, v, g.weights(24), mask, None, *past, num_heads=2, unidirectional=1, outputs=3
    )
    outputs += [g.ms.MultiHeadAttention(q, memory, g.Neg(memory), num_heads=2, scale=0.3)]

    def step(n, earlier):
        mask = np.ones((2, n + earlier), np.int32)
        mask[1, -1] = 0
        rows = [g.normal(2, n, 8) for _ in range(3)] + [
            g.normal(2, 2, earlier, 4) for _ in range(2)
        ]
        return [*rows, mask, g.normal(2, 2, 5, 4)]

    check(g, outputs, step(3, 0), step(1, 3), step(2, 4))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_rotary": 1, "local_window_size": 2},
        {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 2.0},
    ],
    ids=["plain", "window", "capped"],
)
def test_group_query_attention(options):
    g = RuntimeGraph()
    is_packed = "softcap" in options
    x = g.input("x", ("b", "n", 128))
    parts = [x, None, None] if is_packed else g.Split(x, [64, 32, 32], axis=2, outputs=3)
    past = [g.input(name, ("b", 2, "past", 16)) for name in ("keys", "values")]
    mask = g.input("mask", ("b", "total"), np.int32)
    last = g.Sub(g.ReduceSum(mask, [1], keepdims=0), np.int32(1))
    total = g.Cast(g.Gather(g.Shape(mask), 1), to=onnx.TensorProto.INT32)
    tables = [g.normal(12, 8), g.normal(12, 8)] if options else []
    outputs = g.ms.GroupQueryAttention(
        *parts, *past, last, total, *tables, num_heads=4, kv_num_heads=2, outputs=3, **options
    )

    def step(n, room, lengths):
        mask = (np.arange(max(lengths)) < np.c_[lengths]).astype(np.int32)
        b = len(lengths)
        return [g.normal(b, n, 128), g.normal(b, 2, room, 16), g.normal(b, 2, room, 16), mask]

    steps = [step(4, 0, [4, 4]), step(1, 4, [5, 3]), step(3, 2, [5]), step(1, 9, [4, 6])]
    check(g, outputs, *steps)


@pytest.mark.parametrize("past", ["0..7", "8"])
def test_the_cache_of_group_query_attention_is_a_state(past):
    g = RuntimeGraph()
    x = g.input("x", (1, "n", 64))
    caches = [g.input(name, (1, 1, "past", 16)) for name in ("keys", "values")]
    lengths = g.input("last", (1,), np.int32), g.input("total", (), np.int32)
    outputs = g.ms.GroupQueryAttention(
        x, None, None, *caches, *lengths, num_heads=2, kv_num_heads=1, outputs=3
    )
    model = g.model(*outputs)
    state = dict(zip(caches, outputs[1:], strict=True))
    artifact = compile_for(model, "generic", shapes={"n": "1..3", "past": past}, state=state)
    held, total = [np.zeros((1, 1, 0, 16), np.float32)] * 2, 0
    with ferrule.VirtualMachine(artifact.path) as vm:
        for n in (3, 1, 1):
            rows, total = g.normal(1, n, 64), total + n
            given = [np.int32([total - 1]), np.array(total, np.int32)]
            expected, *held = onnx_runtime(model, [rows, *held, *given])
            assert_close(vm["main"](rows, *given), expected)
        with pytest.raises(ferrule.InputError, match="length"):
            vm["main"](rows, np.int32([8]), np.array(9, np.int32))


def test_operators_that_the_standard_has_dropped():
    g = Graph(opset=9)
    x = g.input("x", (1, 2, "h", 7))
    model = g.model(
        g.ImageScaler(x, scale=0.5, bias=[1.0, -2.0]),
        g.Crop(x, border=[1, 2, 3, 0]),
        g.Crop(x, border=[1, 2, 0, 0], scale=[2, 3]),
        g.Affine(x, alpha=2.0, beta=3.0),
        g.Scale(x, scale=3.0),
        g.ScaledTanh(x, alpha=2.0, beta=0.5),
        g.ParametricSoftplus(x, alpha=2.0, beta=0.5),
        g.DynamicSlice(x, [1], [-1], [3]),
    )
    assert_matches(model, [g.random.standard_normal((1, 2, 5, 7), np.float32)], "generic")


def test_rotary_embedding():
    g = RuntimeGraph()
    x, heads = g.input("x", (2, 3, 16)), g.input("heads", (2, 2, 3, 8))
    tables, short = [g.normal(9, 4), g.normal(9, 4)], [g.normal(9, 2), g.normal(9, 2)]
    positions = [[0, 1, 2], [8, 4, 4]]
    outputs = [
        g.ms.RotaryEmbedding(x, positions, *tables),
        g.ms.RotaryEmbedding(heads, [5], *tables, interleaved=1),
        g.ms.RotaryEmbedding(x, positions, *short, rotary_embedding_dim=4, num_heads=2),
    ]
    check(g, outputs)


def test_weights_in_blocks():
    g = RuntimeGraph()
    x = g.input("x", (2, 3, 40))
    size = {"K": 40, "N": 5, "block_size": 16}
    outputs = []
    for bits in (2, 4, 8):
        weights = [g.codes(5, 3, 2 * bits), g.scales(5, 3)]
        zeros = g.codes(5, -(-3 * bits // 8))
        outputs += [g.ms.MatMulNBits(x, *weights, bits=bits, **size)]
        outputs += [g.ms.MatMulNBits(x, *weights, zeros, None, g.weights(5), bits=bits, **size)]
    outputs += [g.ms.MatMulNBits(x, g.codes(5, 3, 8), g.scales(5, 3), g.normal(5, 3), **size)]
    outputs += [
        g.ms.MatMulBnb4(x, g.codes(100), g.scales(13), quant_type=k, **size) for k in (0, 1)
    ]
    check(g, outputs)


def test_tables_in_blocks():
    import ml_dtypes

    g = RuntimeGraph()
    ids = g.input("ids", (2, 2), np.int64)
    outputs = []
    for bits in (4, 8):
        table = [g.codes(6, 6 * bits), ids, g.scales(6, 3)]
        for zeros in ([], [g.codes(6, -(-3 * bits // 8))]):
            outputs += [g.ms.GatherBlockQuantized(*table, *zeros, bits=bits, block_size=16)]
    signed, zeros = (g.random.integers(-8, 8, (6, n)).astype(ml_dtypes.int4) for n in (48, 3))
    outputs += [g.ms.GatherBlockQuantized(signed, ids, g.scales(6, 3), zeros, block_size=16)]
    check(g, outputs, [np.int64([[0, 5], [-2, 3]])])


def test_scales_that_are_found_at_run_time():
    g = RuntimeGraph()
    x = g.input("x", (2, 3, 8))
    bytes_, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    w, b = g.codes(8, 24, dtype=np.int8), g.weights(24)
    outputs = [
        g.ms.DynamicQuantizeMatMul(x, w, g.scales(24), np.zeros(24, np.int8), b),
        g.ms.DynamicQuantizeMatMul(x, w, g.scales()),
        g.ms.MatMulIntegerToFloat(bytes_, w, scale, g.scales(24), zero, None, b),
        g.ms.QAttention(
            bytes_, w, b, scale, g.scales(), np.int32([3, 2]), zero, np.int8(0), num_heads=2
        ),
    ]
    check(g, outputs)


@pytest.mark.parametrize("shape", [(2,), (2, 16)], ids=["per tensor", "per channel"])
def test_a_dynamically_quantised_lstm(shape):
    g = RuntimeGraph()
    weights = [g.codes(2, n, 16, dtype=np.int8) for n in (6, 4)]
    parameters = [g.scales(*shape), np.zeros(shape, np.int8)] * 2
    outputs = g.ms.DynamicQuantizeLSTM(
        g.input("x", (5, 2, 6)),
        *weights,
        g.weights(2, 32),
        *[None] * 4,
        *parameters,
        hidden_size=4,
        direction="bidirectional",
        outputs=3,
    )
    check(g, outputs, tolerance=1e-3)


def test_quantised_layers_with_channels_last():
    g = RuntimeGraph()
    x = g.input("x", (1, 6, 6, 4), np.uint8)
    unit, zero = np.float32(0.05), np.uint8(128)
    weights = [g.codes(3, 4, 3, 3, dtype=np.int8), np.float32(0.002), np.int8(0)]
    y = g.ms.QLinearConv(x, unit, zero, *weights, unit, zero, channels_last=1)
    pooled = g.ms.NhwcMaxPool(y, kernel_shape=[2, 2], strides=[2, 2])
    mixed = g.ms.QLinearWhere(
        [True, False, True, True], x, unit, zero, x, 2 * unit, zero, unit, zero
    )
    assert_matches(g.model(*(g.DequantizeLinear(v, unit, zero) for v in (pooled, mixed))))
