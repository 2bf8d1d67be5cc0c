"""If, Loop, Scan and the recurrent layers, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper

import ferrule
from ferrule.runtime.standalone import open_machine
from graphs import Graph
from running import assert_close, assert_within_units, compile_for, onnx_runtime
from streams import assert_agrees, assert_streams

EACH_BUILD = pytest.mark.parametrize(
    ("after", "sanitize"),
    [
        pytest.param(None, False, id="optimised"),
        pytest.param(None, True, id="sanitized", marks=pytest.mark.slow),
        pytest.param("import", False, id="reference", marks=pytest.mark.slow),
    ],
)


def body(outer, build, *inputs):
    """A subgraph. `build` takes a Graph and the names of `inputs`, each a shape and a type."""
    g = Graph(outer.opset)
    # Names come from counts, so sharing the lists keeps them apart from the outer graph's.
    g.nodes, g.initializers = outer.nodes, outer.initializers
    first = len(g.nodes)
    names = [g.input(f"in{first}_{i}", *declared) for i, declared in enumerate(inputs)]
    results = [g.Identity(result) for result in build(g, *names)]
    nodes = [node for node in g.nodes[first:] if node.op_type != "Constant"]
    g.nodes[first:] = [
        helper.make_node("Constant", [], [f"unused{i}"], value_int=0)
        for i in range(first, len(g.nodes))
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in results]
    return helper.make_graph(nodes, "body", g.inputs, outputs)


COUNT, FLAG = ((), np.int64), ((), np.bool_)


def branches():
    g = Graph()
    x, flag = g.input("x", (1, 4, "h", 6)), g.input("flag", *FLAG)
    shared = g.Relu(g.Conv(x, g.weights(4, 4, 3, 3), pads=[1] * 4))

    def deep(b):
        y = shared
        for _ in range(3):
            y = b.Tanh(b.Conv(y, b.weights(4, 4, 3, 3), pads=[1] * 4))
        return y, b.Slice(y, [0], [2], [1])

    def nested(b):
        sides = (
            body(b, lambda c: [c.Neg(shared)]),
            body(b, lambda c: [c.Conv(x, c.weights(4, 4, 1, 1))]),
        )
        test = b.Greater(b.ReduceSum(x, keepdims=0), 0.0)
        return b.If(test, then_branch=sides[0], else_branch=sides[1]), b.Concat(x, x, axis=2)

    same, varying = g.If(flag, then_branch=body(g, deep), else_branch=body(g, nested), outputs=2)
    return g.model(g.Add(same, shared), g.Sigmoid(varying))


@EACH_BUILD
def test_branches_may_nest_and_differ_in_shape(after, sanitize):
    model = branches()
    artifact = compile_for(model, shapes={"x": (1, 4, (2, 5), 6)}, reference_after=after)
    random = np.random.default_rng(0)
    frames = [
        [random.standard_normal((1, 4, h, 6), np.float32) + shift, np.array(flag)]
        for h in (2, 5)
        for shift in (-1, 1)
        for flag in (False, True)
    ]
    assert_agrees(model, artifact, frames, sanitize)
    assert [layer["kernel"] for layer in artifact.manifest["layers"]].count("conv") == 5


def loops():
    g = Graph()
    x, trips = g.input("x", ("n", 8)), g.input("trips", *COUNT)
    row = g.Slice(x, [0], [1])
    length = g.Squeeze(g.Shape(x, end=1))
    carried = ((1, 8),), ((1, 8),)

    def swap(b, i, go, first, second):
        mixed = b.Tanh(b.MatMul(first, b.weights(8, 8)))
        return go, second, b.Add(mixed, b.Cast(i, to=onnx.TensorProto.FLOAT))

    def rows(b, i, go, total):
        start = b.Unsqueeze(i, [0])
        total = b.Add(total, b.Slice(x, start, b.Add(start, [1]), [0]))
        return go, total, b.Mul(total, b.Gather(x, i))

    def until_large(b, i, go, value):
        inner = body(b, lambda c, j, on, v: (on, c.Mul(v, 1.25)), COUNT, FLAG, carried[0])
        value = b.Loop(2, None, b.Abs(value), body=inner)
        return b.Less(b.ReduceMax(value, keepdims=0), 9.0), value, value

    def running(b, total, item):
        total = b.Add(total, item)
        return total, b.Neg(total)

    results = [
        *g.Loop(trips, True, row, g.Neg(row), body=body(g, swap, COUNT, FLAG, *carried), outputs=2),
        *g.Loop(length, True, row, body=body(g, rows, COUNT, FLAG, carried[0]), outputs=2),
        *g.Loop(20, None, row, body=body(g, until_large, COUNT, FLAG, carried[0]), outputs=2),
        *g.Scan(
            g.Squeeze(row, [0]),
            x,
            body=body(g, running, ((8,),), ((8,),)),
            num_scan_inputs=1,
            scan_input_directions=[1],
            scan_output_axes=[1],
            outputs=2,
        ),
    ]
    return g.model(*results)


@EACH_BUILD
def test_loops_run_as_often_as_the_data_says(after, sanitize):
    model = loops()
    artifact = compile_for(model, shapes={"x": ((1, 6), 8)}, reference_after=after)
    random = np.random.default_rng(0)
    frames = [
        [random.standard_normal((n, 8), np.float32) * scale, np.array(trips)]
        for n, trips, scale in ((1, 0, 1), (6, 1, 10), (3, 7, 1e-6), (4, -2, 0.1))
    ]
    assert_agrees(model, artifact, frames, sanitize)
    assert [layer["kernel"] for layer in artifact.manifest["layers"]].count("matmul") == 1


def recurrent(g, op, x, size=6, features=5, lengths=None, extras=(), **attributes):
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    sides = 2 if attributes.get("direction") == "bidirectional" else 1
    weights = [
        g.constant(g.random.uniform(-0.5, 0.5, (sides, *shape)), np.float32)
        for shape in ((gates * size, features), (gates * size, size), (2 * gates * size,))
    ]
    outputs = 3 if op == "LSTM" else 2
    return g.node(
        op, x, *weights, lengths, *extras, hidden_size=size, outputs=outputs, **attributes
    )


@pytest.mark.parametrize("after", [pytest.param("import", marks=pytest.mark.slow), None])
def test_recurrent_layers_in_every_form(after):
    g = Graph()
    x, lengths = g.input("x", ("time", "batch", 5)), g.input("lengths", ("batch",), np.int32)
    h = g.input("h", (1, "batch", 6))
    both = {"direction": "bidirectional"}
    model = g.model(
        *recurrent(
            g, "RNN", x, direction="reverse", activations=["LeakyRelu"], activation_alpha=[0.3]
        ),
        *recurrent(g, "GRU", x, extras=[h], clip=0.7),
        *recurrent(g, "GRU", x, lengths=lengths, linear_before_reset=1, **both),
        *recurrent(g, "LSTM", x, extras=[h, g.Neg(h), g.weights(1, 18)]),
        *recurrent(g, "LSTM", x, lengths=lengths, input_forget=1, direction="reverse"),
    )
    artifact = compile_for(model, shapes={"x": ((1, 9), (1, 3), 5)}, reference_after=after)
    random = np.random.default_rng(0)
    frames = [
        [
            random.standard_normal((time, batch, 5), np.float32),
            random.integers(1, time + 1, batch, np.int32),
            random.standard_normal((1, batch, 6), np.float32),
        ]
        for time, batch in ((1, 1), (9, 3), (4, 2))
    ]
    assert_agrees(model, artifact, frames)


def test_a_streaming_gru_follows_its_source_for_1000_frames_on_a_cortex_m7():
    g = Graph()
    x, h = g.input("x", (1, 1, 10)), g.input("h", (1, 1, 24))
    _, new = recurrent(g, "GRU", x, 24, 10, extras=[h], linear_before_reset=1)
    model = g.model(g.Softmax(g.MatMul(new, g.weights(24, 4))), new)
    artifact = compile_for(model, "cortex-m7", state={h: new}, embed_weights=True)
    with open_machine(artifact) as machine:
        frames = [machine.interface.random_inputs(seed) for seed in range(1000)]
        assert_streams(model, {h: new}, frames, machine)


@pytest.mark.parametrize(
    "cpu",
    [
        pytest.param("native", marks=pytest.mark.slow),
        "c7x -mmalib=1 -l2-sram-size=65536 -profile-layers=1",
    ],
)
def test_quantised_layers_run_in_a_loop_over_a_bounded_batch(cpu):
    g = Graph()
    x = g.qdq(g.input("x", ("batch", 16, 6, 6)), 0.03)

    def block(b, i, go, y):
        wide = b.Conv(b.qdq(y, 0.03), b.quantised_weights(256, 16, 3, 3), pads=[1] * 4)
        narrow = b.Conv(b.qdq(b.Relu(wide), 0.015, -128), b.quantised_weights(16, 256, 1, 1))
        return go, b.qdq(narrow, 0.03)

    step = body(g, block, COUNT, FLAG, (("batch", 16, 6, 6),))
    model = g.model(g.Loop(g.input("trips", *COUNT), True, x, body=step))
    artifact = compile_for(model, cpu, shapes={"x": ((1, 3), 16, 6, 6)})
    layers = [layer for layer in artifact.manifest["layers"] if layer["macs"]]
    assert [(x["dtype"], x["offloaded"]) for x in layers] == [("i8", cpu != "native")] * 2
    with open_machine(artifact) as machine:
        for batch, trips in ((1, 3), (3, 2)):
            inputs = [g.random.standard_normal((batch, 16, 6, 6), np.float32), np.array(trips)]
            assert_within_units(machine.run(inputs)[0], onnx_runtime(model, inputs)[0], 0.03, 2)


def test_updates_in_a_body_spare_what_is_read_later():
    g = Graph()
    x, state, flag = g.input("x", (1, 3)), g.input("state", (4, 3)), g.input("flag", *FLAG)
    outer = g.Neg(state)

    def step(b, i, go, rows, total):
        at = b.Reshape(i, [1, 1])
        rows = b.ScatterND(rows, at, b.Add(x, b.ReduceSum(rows, [0])))
        return go, rows, b.Add(total, b.ScatterND(outer, at, x))

    loop = body(g, step, COUNT, FLAG, ((4, 3),), ((4, 3),))
    rows, total = g.Loop(3, True, state, state, body=loop, outputs=2)
    sides = body(g, lambda b: [b.ScatterND(rows, [[3]], x)]), body(g, lambda b: [state])
    new = g.If(flag, then_branch=sides[0], else_branch=sides[1])
    model = g.model(total, g.Add(rows, state), new)
    frames = [[g.random.standard_normal((1, 3), np.float32), np.array(i != 1)] for i in range(4)]
    with open_machine(compile_for(model, "generic", state={state: new})) as machine:
        assert_streams(model, {state: new}, frames, machine)


def test_what_a_loop_only_hands_on_stays_a_constant():
    """Weights and axes are carried beside two values that trade places, and so do change."""
    g = Graph()
    row, halves = ((2, 8), np.float32), ((8, 8), np.float16)

    def step(g, _, goes_on, a, b, c, weights, axes):
        product = g.MatMul(a, g.Cast(weights, to=onnx.TensorProto.FLOAT))
        return [goes_on, g.Add(g.Tanh(product), b), c, b, weights, axes, g.ReduceSum(a, axes)]

    x, weights = g.input("x", (2, 8)), g.random.standard_normal((8, 8)).astype(np.float16) / 4
    carried = [x, g.Neg(x), g.Abs(x), weights, [1]]
    inside = body(g, step, COUNT, FLAG, row, row, row, halves, ((1,), np.int64))
    a, b, _, same, axes, sums = g.Loop(g.input("n", *COUNT), True, *carried, body=inside, outputs=6)
    model = g.model(g.ReduceMax(a, axes), b, same, sums)
    x = g.random.standard_normal((2, 8)).astype(np.float32)
    assert_agrees(model, compile_for(model, "generic"), [[x, np.array(n)] for n in (1, 4, 7)])


def test_weights_that_a_loop_hands_on_are_stored_once_and_never_copied():
    g = Graph()
    inside = body(
        g,
        lambda g, _, goes_on, x, weights: [goes_on, g.MatMul(x, weights), weights],
        *(COUNT, FLAG, ((1, 64), np.float32), ((64, 64), np.float32)),
    )
    carried = g.input("x", (1, 64)), g.weights(64, 64)
    y, _ = g.Loop(g.input("n", *COUNT), True, *carried, body=inside, outputs=2)
    memory, size = compile_for(g.model(y), "generic").manifest["memory"], 64 * 64 * 4
    assert memory["weights_bytes"] < 1.5 * size
    assert memory["arena_bytes"] < size / 4


def test_a_branch_that_is_never_taken_is_not_imported():
    g = Graph()
    x = g.input("x", (2, 3))
    sides = body(g, lambda b: [b.Relu(x)]), body(g, lambda b: [b.Squeeze(x, [0])])
    y = g.If(g.Equal(g.Shape(x, end=1), [2]), then_branch=sides[0], else_branch=sides[1])
    value = np.array([[1, -2, 3], [-4, 5, -6]], np.float32)
    with ferrule.VirtualMachine(compile_for(g.model(y)).path) as vm:
        assert_close(vm["main"](value), np.maximum(value, 0))


@pytest.mark.parametrize(
    ("trips", "step", "message"),
    [
        (
            "trips",
            lambda b, i, go, v: (go, b.Unsqueeze(v, [0])),
            r"changes from f32 \[2\] to f32 \[1, 2\].* the model's input 'trips'",
        ),
        (None, lambda b, i, go, v: (go, v), "no trip count and its condition is always true"),
        (3, lambda b, i, go, v: (go, b.StringSplit(v)), "StringSplit .* is not supported"),
    ],
)
def test_a_loop_that_cannot_be_planned_is_refused(trips, step, message):
    g = Graph()
    x, _ = g.input("x", (2,)), g.input("trips", *COUNT)
    model = g.model(g.Loop(trips, True, x, body=body(g, step, COUNT, FLAG, ((2,),))))
    with pytest.raises(ferrule.CompileError, match=message):
        compile_for(model)


@pytest.mark.parametrize("used", [0, 1])
@pytest.mark.parametrize("depth", [1, 2])
def test_a_result_of_a_branch_in_a_loop_may_go_unused(used, depth):
    def step(b, number, flag, x):
        sides = {
            "then_branch": body(b, lambda c: [c.Neg(x), c.Softmax(c.Softmax(x))]),
            "else_branch": body(b, lambda c: [c.Abs(x), x]),
        }
        test = b.Greater(b.ReduceMax(x, keepdims=0), 0.0)
        return flag, b.If(test, outputs=2, **sides)[used]

    def loop(b, x, levels):
        def outer(c, number, flag, carried):
            return flag, loop(c, carried, levels - 1)

        inside = body(b, step if levels == 1 else outer, COUNT, FLAG, ((4, 32),))
        return b.Loop(np.int64(3), None, x, body=inside)

    g = Graph()
    model = g.model(loop(g, g.input("x", (4, 32)), depth))
    x = np.random.default_rng(0).standard_normal((4, 32), np.float32)
    assert_agrees(model, compile_for(model, "generic"), [[x], [x - 9]])
