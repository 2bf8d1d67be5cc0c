"""Each layer on the C7x, against ONNX Runtime and against the MMA's arithmetic in NumPy."""

import re

import numpy as np
import pytest

import ferrule
from c7x_models import MMALIB, Layers, planar_layers, small_network
from ferrule.cli.summary import summarise
from graphs import Graph
from running import assert_within_units, onnx_runtime

SAME = {"pads": [1] * 4}
# Name: the image, output channels, kernel, attributes, and the wrapper that must take it.
CONVOLUTIONS = {
    "plain": ((1, 5, 7, 9), 64, (3, 3), SAME, "conv2d"),
    "relu": (
        (1, 3, 9, 8),
        11,
        (7, 7),
        {"pads": [3] * 4, "strides": [2, 2], "relu": True},
        "conv2d",
    ),
    "batch": ((3, 4, 5, 5), 8, (1, 1), {}, "conv2d"),
    "oblong": ((1, 4, 6, 9), 8, (1, 5), {"pads": [0, 2, 0, 2]}, "conv2d"),
    "lopsided": ((1, 4, 8, 8), 8, (2, 2), {"pads": [0, 1, 2, 0], "strides": [2, 2]}, "conv2d"),
    "dilated": ((1, 4, 9, 9), 8, (3, 3), {"dilations": [2, 3], **SAME}, "conv2d"),
    "unequal": ((1, 4, 9, 9), 8, (3, 3), {"strides": [2, 1], **SAME}, "conv2d"),
    "many": ((1, 4, 2, 2), 1100, (1, 1), {}, "conv2d"),
    "grouped": ((1, 12, 6, 6), 24, (3, 3), {"group": 3, **SAME}, "conv2d"),
    "multiplier": ((1, 4, 6, 6), 8, (3, 3), {"group": 4, **SAME}, "conv2d"),
    "depthwise": ((1, 7, 9, 9), 7, (3, 3), {"group": 7, "strides": [2, 2], **SAME}, "depthwise"),
    "even": ((1, 7, 6, 6), 7, (2, 2), {"group": 7}, "depthwise"),
}


def mma_layers(dtype, symmetric):
    layers = Layers(dtype, symmetric)
    for name, (image, outputs, kernel, attributes, _) in CONVOLUTIONS.items():
        layers.conv(name, image, outputs, kernel, **attributes)
    g = layers.g
    weights = g.quantised_weights(4, 8, 3, 3, axis=1)
    spread = g.ConvTranspose(layers.input(1, 4, 4, 4), weights, strides=[2, 2], name="transposed")
    layers.output("transposed", spread)
    layers.matmul("dense", (1, 70), 10)
    layers.matmul("tokens", (2, 5, 64), 64, bias=False)
    return layers


def assert_layers(layers, actual, units):
    expected = onnx_runtime(layers.model(), layers.inputs)
    for (name, unit), ours, theirs in zip(layers.units.items(), actual, expected, strict=True):
        assert np.unique(theirs).size > 4, f"{name} is saturated"
        assert_within_units(ours, theirs, unit, units(name), name)


@pytest.mark.parametrize(
    ("dtype", "symmetric"),
    [
        pytest.param(np.int8, False, marks=pytest.mark.quick),
        (np.int8, True),
        (np.int16, False),
        pytest.param(np.uint8, False, marks=pytest.mark.slow),
        pytest.param(np.int16, True, marks=pytest.mark.slow),
        pytest.param(np.uint16, False, marks=pytest.mark.slow),
    ],
)
def test_every_geometry_is_offloaded_and_meets_the_contract(on_c7x, dtype, symmetric):
    layers = mma_layers(dtype, symmetric)
    manifest, outputs = on_c7x(layers.model(), layers.inputs)
    with_macs = [layer for layer in manifest["layers"] if layer["macs"]]
    assert all(layer["offloaded"] for layer in with_macs), with_macs
    calls = {layer["sources"][0]: layer for layer in with_macs}
    assert calls.keys() == layers.outputs.keys()
    for name, (*_, wrapper) in CONVOLUTIONS.items():
        assert calls[name]["kernel"].startswith(f"mmalib_{wrapper}")
    assert calls["relu"]["macs"] == 11 * 5 * 4 * 3 * 7 * 7
    assert "multiple of 64" in calls["batch"]["unconfirmed"][-1]
    if np.iinfo(dtype).bits == 8:
        assert calls["grouped"]["kernel"] == "mmalib_conv2d_i8_grouped_loop"
        assert calls["plain"]["unconfirmed"] == []
        assert_layers(layers, outputs, lambda name: 2)
    else:
        assert all(call["error_units"] <= 32768 / 128 + 1 for call in calls.values())
        assert_layers(layers, outputs, lambda name: calls[name]["error_units"] + 1)


def other_layers(dtype):
    layers = Layers(dtype)
    g, image = layers.g, (1, 5, 7, 9)
    layers.output("add", g.Relu(g.Add(layers.input(*image), layers.input(*image))), 4)
    layers.output("gate", g.Mul(layers.input(*image), layers.input(1, 5, 1, 1)), 2)
    layers.output("concat", g.Concat(layers.input(*image), layers.input(*image), axis=1), 2.2)
    layers.output("mean", g.GlobalAveragePool(layers.input(1, 20, 7, 7)), 0.5)
    window = {"kernel_shape": [3, 3], "count_include_pad": 1, **SAME}
    layers.output("average", g.AveragePool(layers.input(*image), **window), 1)
    pool = {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}
    layers.output("max", g.MaxPool(layers.input(1, 5, 8, 9), **pool))
    layers.conv("patches", (1, 2, 16, 16), 9, (8, 8), strides=[8, 8])
    if dtype == np.int8:
        layers.output("swish", g.HardSwish(layers.input(*image)))
    return layers


@pytest.mark.parametrize("dtype", [np.int8, pytest.param(np.int16, marks=pytest.mark.slow)])
def test_other_layers_are_within_a_unit_and_hold_no_float(on_c7x, dtype):
    layers = other_layers(dtype)
    manifest, outputs = on_c7x(layers.model(), layers.inputs)
    assert_layers(layers, outputs, lambda name: 1)
    reasons = [reason for layer in manifest["layers"] for reason in layer["declined"]]
    assert any("not on the MMA: no listed geometry" in reason for reason in reasons)
    assert not any("in float" in reason for reason in reasons)


@pytest.mark.parametrize(
    "dtype", [np.int8, *(pytest.param(t, marks=pytest.mark.slow) for t in (np.uint8, np.int16))]
)
def test_pools_and_upsampling_stay_in_planes_and_in_vectors(on_c7x, dtype):
    layers = planar_layers(dtype)
    manifest, outputs = on_c7x(layers.model(), layers.inputs)
    assert_layers(layers, outputs, lambda name: 1)
    kernels = [layer["kernel"] for layer in manifest["layers"]]
    assert kernels.count("c7x_int8_max_pool") == (dtype != np.int16)
    assert not {"max_pool", "average_pool", "gather"} & set(kernels)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))]
)
def test_depthwise_calls_have_the_form_that_ti_has_run(seed):
    """Whatever the layer's padding: a centring pad, even rows at stride 2, and whole lines."""
    random = np.random.default_rng(seed)
    layers = Layers(np.int16 if seed == 5 else np.int8, seed % 2 == 1, seed)
    for number in range(8):
        kernel = [int(random.integers(1, 4 if seed == 5 else 6))] * 2
        pads = random.integers(0, kernel[0], 4).tolist() if number else [0, 0, 1, 1]
        image = (1, 3, int(random.integers(5, 12)), int(random.choice([5, 8, 63, 64, 66, 128])))
        layers.conv(
            f"conv{number}", image, 3, kernel, group=3, pads=pads, strides=[2 - number % 2] * 2
        )
    artifact = ferrule.compile(layers.model(), MMALIB)
    with ferrule.VirtualMachine(artifact.path) as vm:
        outputs = vm.run(layers.inputs)
    errors = {
        x["sources"][0]: x.get("error_units") for x in artifact.manifest["layers"] if x["macs"]
    }
    assert_layers(layers, outputs, lambda name: errors[name] + 1 if seed == 5 else 2)
    code = (artifact.path / "lib0.c").read_text()
    calls = re.findall(r"FR_CALL\(mmalib_depthwise\w+,[^;]*?((?:,\s+\d+){12})\);", code)
    assert len(calls) >= 6
    for call in calls:
        _, height, width, side, _, stride, _, *pads, _ = map(int, re.findall(r"\d+", call))
        assert pads == [side // 2] * 4
        assert height % stride == 0
        assert ((width - 1) // stride + 1) * np.dtype(layers.dtype).itemsize % 64 == 0


def test_a_layer_has_its_floor_and_its_counts():
    g = Graph()
    x = g.DequantizeLinear(g.input("x", (1, 40, 10, 10), np.int8), np.float32(0.03))
    y = g.Conv(x, g.quantised_weights(64, 40, 3, 3), name="conv", **SAME)
    y = g.QuantizeLinear(y, np.float32(0.05), np.int8(0))
    model = g.model(y, g.Sin(g.input("angles", (5000,), np.float64), name="sine"))
    artifact = ferrule.compile(model, MMALIB, dsp_mode="c7x_dload")
    layers = {layer["name"]: layer for layer in artifact.manifest["layers"]}
    conv, sine = layers["conv"], layers["sine"]
    assert conv["least_cycles"] == 2 * 12 * 32 * 4
    # The caller's input and output are copied through aligned buffers.
    assert conv["copied_bytes"] == 4000 + 6400
    assert (conv["vector_ops"], conv["scalar_elements"], conv["slow"]) == (2 * (125 + 200), 0, [])
    assert conv["ddr_bytes"] == 3 * (4000 + 6400) + 64 * (360 + 4 + 1 + 1)
    assert (sine["vector_ops"], sine["scalar_elements"], sine["ddr_bytes"]) == (0, 10000, 80000)
    assert len(sine["slow"]) == 2
    text = summarise(artifact.manifest)
    assert "most MMA cycles at least: 'conv' 3.07 k" in text
    assert "'sine': moves many of its elements one at a time" in text


def test_an_open_point_is_listed_where_a_call_rests_on_it():
    layers = Layers(symmetric=True)
    layers.conv("dilated", (1, 4, 9, 9), 64, (3, 3), dilations=[2, 2])
    layers.conv("ragged", (1, 6, 7, 7), 128, (3, 3), group=2, **SAME)
    layers.conv("aligned", (1, 128, 8, 8), 128, (3, 3), group=2, **SAME)
    manifest = ferrule.compile(layers.model(), MMALIB, dsp_mode="c7x_dload").manifest
    points = {x["sources"][0]: x["unconfirmed"] for x in manifest["layers"] if x["offloaded"]}
    assert "a dilated one made dense" in points["dilated"][0]
    assert "not multiples of 64" in points["ragged"][0]
    assert points["aligned"] == []


@pytest.mark.parametrize("attributes", ["-mmalib=1", ""])
def test_a_model_between_integers_has_no_float_in_its_layers(attributes):
    target = f"c_static -mcpu=c7x {attributes}"
    artifact = ferrule.compile(small_network()[0], target, integer_io=True, dsp_mode="c7x_dload")
    text = (artifact.path / "lib0.c").read_text()
    code = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    assert not re.search(r"float|f32", code)
    assert all(word in code for word in ("fr_i32v", "FR_RESTRICT", "FR_MUST_ITERATE"))


@pytest.mark.quick
def test_the_mma_rounds_ties_upward_and_saturates(on_c7x):
    g = Graph()
    x = g.random.integers(-128, 128, (1, 3, 6, 6), dtype=np.int8)
    weights = g.random.integers(-2, 3, (64, 3, 1, 1), dtype=np.int8)
    bias = g.random.integers(-50, 50, 64)
    scale, shift = np.resize([1, 3, 5, 127], 64), np.arange(64) % 9
    ratio = (scale / 2.0**shift).astype(np.float32)
    one, zero = g.constant(1, np.float32), g.constant(0, np.int8)
    y = g.Conv(
        g.DequantizeLinear(g.input("x", x.shape, np.int8), one, zero),
        g.DequantizeLinear(weights, ratio, np.zeros(64, np.int8), axis=0),
        (bias * ratio).astype(np.float32),
    )
    manifest, (actual,) = on_c7x(g.model(g.QuantizeLinear(y, one, zero)), [x])

    sums = np.einsum("khw,nk->hwn", x[0].astype(np.int64), weights[..., 0, 0]) + bias
    expected = np.clip((sums * scale + (1 << shift >> 1)) >> shift, -128, 127)
    assert any(layer["offloaded"] for layer in manifest["layers"])
    np.testing.assert_array_equal(actual[0], expected.transpose(2, 0, 1))


def test_a_symbolic_batch_and_a_dead_channel(on_c7x):
    g = Graph()
    weights = g.random.integers(-127, 128, (8, 4, 3, 3), dtype=np.int8)
    scales = np.array([2e-3] * 7 + [1e-12], np.float32)
    x = g.qdq(g.input("x", ("n", 4, 3, 3)), 0.03, 9)
    real = g.DequantizeLinear(weights, scales, np.zeros(8, np.int8), axis=0)
    x = g.qdq(g.Conv(x, real, np.full(8, 1.5, np.float32), **SAME), 0.04, -7)
    y = g.qdq(g.Gemm(g.Flatten(x), g.quantised_weights(5, 72), transB=1), 0.1)
    model, images = g.model(x, y), [g.random.standard_normal((3, 4, 3, 3)).astype(np.float32)]
    manifest, actual = on_c7x(model, images, shapes={"x": ((1, 4), 4, 3, 3)})
    assert sum(layer["offloaded"] for layer in manifest["layers"]) == 2
    for ours, theirs, unit in zip(actual, onnx_runtime(model, images), (0.04, 0.1), strict=True):
        assert_within_units(ours, theirs, unit, 2)


def test_a_float_layer_runs_in_loops_and_says_why(on_c7x):
    g = Graph()
    model = g.model(g.Conv(g.input("x", (1, 2, 4, 4)), g.weights(3, 2, 3, 3), **SAME))
    inputs = [g.random.standard_normal((1, 2, 4, 4)).astype(np.float32)]
    manifest, (actual,) = on_c7x(model, inputs)
    np.testing.assert_allclose(actual, onnx_runtime(model, inputs)[0], atol=1e-4)
    assert any("not on the MMA" in r for layer in manifest["layers"] for r in layer["declined"])


def _steps_from(first, target):
    steps = ferrule.pipeline_steps(target)
    return steps[steps.index(first) :]


@pytest.mark.parametrize(
    "step",
    [
        step
        if step in ("lower-to-fixed-point", "pipeline-transfers", "decorate-device-scope")
        else pytest.param(step, marks=pytest.mark.slow)
        for step in _steps_from("offload-mma", MMALIB)
    ],
)
def test_the_reference_lowering_after_each_step_gives_the_same_result(on_c7x, optimised, step):
    model, inputs = small_network()
    _, (actual,) = on_c7x(model, inputs, "-mmalib=1 -l2-sram-size=65536", reference_after=step)
    is_exact = step in _steps_from("lower-to-fixed-point", MMALIB)
    assert_within_units(actual, optimised, 0.05, 0 if is_exact else 1)


@pytest.fixture(scope="module")
def optimised(on_c7x):
    return on_c7x(*small_network())[1][0]
