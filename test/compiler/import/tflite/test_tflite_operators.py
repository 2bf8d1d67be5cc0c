"""Operators of .tflite files, against TensorFlow Lite Micro. Quantised ones must give its bits."""

import re

import numpy as np
import pytest

from ferrule import CompileError
from ferrule.check.tflite import open_interpreter
from ferrule.folder.interface import Interface
from running import compile_for, run_artifact
from tflite_graphs import (
    OPERATORS,
    TANH,
    TYPES,
    Net,
    as_unsigned,
    assert_follows_micro,
    operators_in,
    random_graph,
    samples_for,
    schema,
)


def every_operator(path, precision, seed, names):
    """One model holds them all, since each model costs a C compile."""
    net = Net(precision, seed)
    x = net.input(1, 5, 6, 4)
    return net.save(path, *(OPERATORS[name](net, x) for name in names))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))]
)
@pytest.mark.parametrize("precision", TYPES)
def test_every_operator(tmp_path, precision, seed):
    names = operators_in(precision)
    assert_follows_micro(
        every_operator(tmp_path / "m.tflite", precision, seed, names), labels=names
    )


@pytest.mark.parametrize(
    ("precision", "cpu", "seed"),
    [
        ("f32", "native", 0),
        ("i8", "native", 1),
        ("i16", "native", 2),
        ("i8", "cortex-a53", 3),
        ("i8", "cortex-m0plus", 4),
        ("i8", "cortex-m4", 5),
        ("i8", "cortex-m55", 6),
        ("i8", "rv32imc", 7),
        *(
            pytest.param(precision, cpu, seed, marks=pytest.mark.slow)
            for precision in TYPES
            for cpu in ("generic", "native", "cortex-m3", "cortex-m33", "cortex-m85")
            for seed in range(10, 20)
        ),
    ],
)
def test_random_graphs(tmp_path, precision, cpu, seed):
    assert_follows_micro(random_graph(tmp_path / "m.tflite", precision, seed), cpu)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))]
)
def test_uint8_has_the_bits_of_litert(tmp_path, seed):
    net = Net("i8", seed)
    net.is_early = True
    x = net.input(1, 5, 6, 4)
    names = ["conv", "depthwise", "add", "sub", "mul", "average_pool_2d", "max_pool_2d"]
    names += ["mean", "softmax", "pad", "relu", "leaky_relu", "hard_swish", "quantize", "less"]
    outputs = [OPERATORS[name](net, x) for name in names]
    parts = [x, net.input(1, 5, 6, 2)]
    joined = net.op("CONCATENATION", parts, net.activation([1, 5, 6, 6]), "Concatenation", axis=3)
    cast = net.op("CAST", [x], net.tensor(x.shape, np.float32))
    as_unsigned(net)
    path = net.save(tmp_path / "m.tflite", *outputs, joined, cast)
    artifact = assert_follows_micro(path, labels=[*names, "concat", "cast"], judge="LiteRT")
    declined = [why for layer in artifact.manifest["layers"] for why in layer["declined"]]
    assert not re.search("not bit-exact|plain loops", " ".join(declined))


@pytest.mark.parametrize("scale", [0.002, 0.05, 0.49, 3.0])
def test_log_softmax_at_every_spread(tmp_path, scale):
    net = Net("i8")
    x = net.declare(net.tensor([300, 11], np.int8, scale))
    y = net.op("LOG_SOFTMAX", [x], net.fixed(x.shape, 1 / 16, 127))
    assert_follows_micro(net.save(tmp_path / "m.tflite", y))


def test_the_lstms_that_only_litert_has(tmp_path):
    net = Net("f32")
    x, units = net.input(2, 4, 3), 5

    def lstm(has_input_gate=True, has_peepholes=False, width=None, has_norms=False):
        def for_gates(shape, count=4, is_there=True):
            present = [is_there and (has_input_gate or i > 0) for i in range(count)]
            return [net.weights(shape, 3) if is_present else None for is_present in present]

        out = width or units
        inputs = [x, *for_gates([units, 3]), *for_gates([units, out])]
        inputs += [*for_gates([units], 3, has_peepholes), *for_gates([units])]
        inputs += [net.weights(shape, 3) if width else None for shape in ([out, units], [out])]
        inputs += [net.activation([2, n], is_variable=True) for n in (out, units)]
        inputs += for_gates([units], is_there=has_norms)
        name, y = "UNIDIRECTIONAL_SEQUENCE_LSTM", net.activation([2, 4, out])
        fields = {"fusedActivationFunction": TANH, "projClip": 0.6}
        return net.op(name, inputs, y, "UnidirectionalSequenceLSTM", **fields)

    outputs = [lstm(False), lstm(has_peepholes=True), lstm(width=3), lstm(False, True, 2, True)]
    assert_follows_micro(net.save(tmp_path / "m.tflite", *outputs), judge="LiteRT")


def test_sparse_weights_in_blocks(tmp_path):
    """Of the 3 by 2 blocks of 2 by 4, the middle row has none."""
    net = Net("f32")
    stored = net.tensor([6, 8], np.float32, data=net.noise([3, 2, 4]))
    axes = [schema.DimensionMetadataT() for _ in range(4)]
    for axis, size in zip(axes, (3, 0, 2, 4), strict=True):
        axis.denseSize = size
    rows = axes[1]
    rows.format = schema.DimensionType.SPARSE_CSR
    rows.arraySegments, rows.arrayIndices = schema.Int32VectorT(), schema.Uint8VectorT()
    rows.arraySegments.values, rows.arrayIndices.values = [0, 1, 1, 3], [1, 0, 1]
    rows.arraySegmentsType = schema.SparseIndexVector.Int32Vector
    rows.arrayIndicesType = schema.SparseIndexVector.Uint8Vector
    net.graph.tensors[stored.index].sparsity = layout = schema.SparsityParametersT()
    layout.traversalOrder, layout.blockMap, layout.dimMetadata = [0, 1, 2, 3], [0, 1], axes
    dense = net.op("DENSIFY", [stored], net.like(stored))
    y = net.op("ADD", [net.input(6, 8), dense], net.like(dense), "Add")
    assert_follows_micro(net.save(tmp_path / "m.tflite", y), judge="LiteRT")

    rows.arrayIndices.values = [1, 0, 2]
    with pytest.raises(CompileError, match="the layout of its sparse weights is damaged"):
        compile_for(net.save(tmp_path / "m.tflite", y))


@pytest.mark.parametrize(
    ("precision", "seed"),
    [
        ("i16", 0),
        *(pytest.param(p, s, marks=pytest.mark.slow) for p in ("i8", "i16") for s in (1, 2)),
    ],
)
def test_the_last_bits_of_the_multipliers(tmp_path, precision, seed):
    """Whether Micro divides scales in float or in double shows in one value of very many."""
    net = Net(precision, seed)
    x = net.input(1, 2000 if precision == "i8" else 100, 16, 8)
    names = ["add", "sub", "mul", "abs", "relu", "leaky_relu", "quantize", "dense", "dense"]
    names += ["batch_matmul", "squared_difference", "mean", "sum", "lstm"]
    names += ["svdf", "svdf", "div", "rsqrt", "hard_swish"] if precision == "i8" else []
    path = net.save(tmp_path / "m.tflite", *(OPERATORS[name](net, x) for name in names))
    assert_follows_micro(path, count=4, labels=names)


def test_the_reference_lowering_keeps_the_bits(tmp_path):
    path = every_operator(tmp_path / "m.tflite", "i8", 7, ["conv", "add", "softmax", "lstm"])
    assert_follows_micro(path, reference_after="import")


@pytest.mark.parametrize("precision", ["i8", "i16"])
def test_a_quantised_model_holds_no_float(tmp_path, precision):
    names = ["conv", "average_pool_2d", "add", "mean", "logistic", "softmax"]
    artifact = compile_for(every_operator(tmp_path / "m.tflite", precision, 1, names), "cortex-m3")
    assert not re.search(rb"__aeabi_([fd]|u?[il]2[fd])", (artifact.path / "lib0.out").read_bytes())
    assert "_OUTPUT5_ZERO_POINT" in (artifact.path / "lib0.h").read_text()


@pytest.mark.parametrize("cpu", ["generic", "cortex-m55"])
def test_multipliers_above_one_and_near_zero(tmp_path, cpu):
    net = Net("i8")
    x = net.input(1, 3, 3, 2)
    scales = np.float32([1e-14, 1e-7, 0.004, 0.3, 0.5, 0.9, 1, 7]) / x.scale
    weights = net.tensor([8, 1, 1, 2], np.int8, scales, data=net.random.integers(-2, 3, 16))
    bias = net.tensor([8], np.int32, scales * x.scale, data=np.arange(8) - 4)
    y = net.tensor([1, 3, 3, 8], np.int8, 1.0, 5)
    net.op("CONV_2D", [x, weights, bias], y, "Conv2D", strideH=1, strideW=1)
    assert_follows_micro(net.save(tmp_path / "m.tflite", y), cpu, count=40)


@pytest.mark.parametrize("precision", ["i8", "i16"])
def test_nearest_even_is_within_a_unit_for_a_layer(tmp_path, precision):
    names = ["conv", "depthwise", "transpose_conv", "dense", "add", "mul", "average_pool_2d"]
    path = every_operator(tmp_path / "m.tflite", precision, 2, names)
    artifact = compile_for(path, "generic -rounding=nearest-even", require_integer=True)
    assert "fr_rescale" not in (artifact.path / "lib0.c").read_text()
    (sample,) = samples_for(Interface(artifact.manifest), 1)
    (expected,) = open_interpreter(path.read_bytes(), "m").stream([sample])
    # Micro's multiplier for 16 bits has only 15 itself.
    for name, x, y in zip(names, run_artifact(artifact, sample), expected, strict=True):
        assert np.abs(x.astype(int) - y).max() <= (1 if precision == "i8" else 2), name


@pytest.mark.parametrize("precision", ["f32", "i8"])
def test_a_variable_starts_from_its_initial_value(tmp_path, precision):
    net = Net(precision)
    x = net.input(1, 2, 3)

    def handle(graph):
        return graph.op("VAR_HANDLE", [], graph.tensor([], None), "VarHandle", sharedName="past")

    start = Net(precision, parent=net)
    initial = start.tensor([1, 4, 3], x.dtype, x.scale, x.zero, start.noise([1, 4, 3]))
    start.op("ASSIGN_VARIABLE", [handle(start), initial], [])
    net.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start.give())
    variable = handle(net)
    past = net.op("READ_VARIABLE", [variable], net.like(x, [1, 4, 3]))
    both = net.op("CONCATENATION", [past, x], net.like(x, [1, 6, 3]), "Concatenation", axis=1)
    kept = net.op("SLICE", [both, net.integers([0, 2, 0]), net.integers([1, 4, 3])], net.like(past))
    net.op("ASSIGN_VARIABLE", [variable, kept], [])
    artifact = assert_follows_micro(net.save(tmp_path / "m.tflite", both))
    assert [state.name for state in Interface(artifact.manifest).states] == ["past"]


def test_branches_and_loops(tmp_path):
    net = Net("f32")
    x = net.input(4)

    def side(name):
        graph = Net("f32", parent=net)
        return graph.give(graph.op(name, [graph.input(4)], graph.activation([4])))

    flag = net.declare(net.tensor([1], np.bool_))
    sides = {"thenSubgraphIndex": side("SIN"), "elseSubgraphIndex": side("ABS")}
    chosen = net.op("IF", [flag, x], net.like(x), "If", **sides)

    test, body = Net("f32", parent=net), Net("f32", parent=net)
    count, _ = test.declare(test.tensor([1], np.int32)), test.input(4)
    test.give(test.op("LESS", [count, test.integers([3])], test.tensor([1], np.bool_)))
    count, value = body.declare(body.tensor([1], np.int32)), body.input(4)
    body.give(
        body.op("ADD", [count, body.integers([1])], body.like(count), "Add"),
        body.op("MUL", [value, body.constant([4])], body.like(value), "Mul"),
    )
    graphs = {"condSubgraphIndex": test.number, "bodySubgraphIndex": body.number}
    results = [net.tensor([1], np.int32), net.like(x)]
    net.op("WHILE", [net.integers([0]), chosen], results, "While", **graphs)
    assert_follows_micro(net.save(tmp_path / "m.tflite", *results))
