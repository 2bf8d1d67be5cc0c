"""Every kernel on every instruction set, at sizes below, at and above its tile.

Operands are small integers, so float results are exact and any difference is a fault.
"""

import numpy as np
import pytest

from ferrule import _native
from graphs import Graph
from running import (
    ALL_CPUS,
    MICROCONTROLLERS,
    X86_CPUS,
    assert_matches,
    compile_for,
    onnx_runtime,
    run_artifact,
)

LANES = {target.cpu: target.lanes for target in _native.Target.all()}


def channel_edges(cpu):
    """Around one vector, and around the widest tile of four."""
    lanes = LANES[cpu]
    return sorted({max(lanes - 1, 1), lanes, lanes + 1, 4 * lanes - 1, 4 * lanes, 4 * lanes + 1})


class Sweep:
    """One model that holds many independent layers, since each model costs a C compile."""

    def __init__(self, precision):
        self.g, self.precision, self.inputs, self.outputs = Graph(), precision, [], []

    def integers(self, shape, bound):
        return self.g.random.integers(-bound, bound + 1, shape)

    def quantised(self, x, scale):
        if self.precision == "f32":
            return x
        return self.g.qdq(x, scale, 3, np.int8 if self.precision == "i8" else np.int16)

    def input(self, *shape):
        # The full range of a byte, so that a saturating pair sum would show.
        self.inputs.append(self.integers(shape, 9 if self.precision == "f32" else 140).astype("f"))
        return self.quantised(self.g.input(f"x{len(self.inputs)}", shape), 1.0)

    def weights(self, *shape):
        if self.precision == "f32":
            return self.g.constant(self.integers(shape, 9), np.float32)
        dtype = np.int8 if self.precision == "i8" else np.int16
        return self.g.DequantizeLinear(self.integers(shape, 127).astype(dtype), 1.0)

    def output(self, y, scale=512.0):
        self.outputs.append(self.quantised(y, scale))

    def check(self, cpu):
        model = self.g.model(*self.outputs)
        whole_layers = {"disable_passes": "stream-rows"} if cpu in MICROCONTROLLERS else {}
        options = f"{cpu} -winograd=0 -rounding=nearest-even"
        artifact = compile_for(model, options, emulated=True, **whole_layers)
        layers = artifact.manifest["layers"]
        assert not [layer for layer in layers if layer["declined"]]
        heavy = {layer["dtype"] for layer in layers if layer["macs"] or "pool" in layer["kernel"]}
        assert heavy == {self.precision}
        results = zip(
            run_artifact(artifact, self.inputs), onnx_runtime(model, self.inputs), strict=True
        )
        for name, (actual, expected) in zip(self.outputs, results, strict=True):
            np.testing.assert_array_equal(actual, expected, err_msg=name)


def add_contractions(sweep, channels):
    g = sweep.g
    # Prime widths leave a last tile that overlaps; depths go round the dot product's group of 4.
    for n, width, depth in zip(channels, (1, 7, 13, 29, 31, 17), (1, 3, 4, 5, 8, 7), strict=False):
        x = sweep.input(1, depth, 3, width)
        sweep.output(g.Conv(x, sweep.weights(n, depth, 3, 3), pads=[1, 1, 1, 1]))
        sweep.output(g.MatMul(sweep.input(width, depth), sweep.weights(depth, n)))
    # Some cores take steps in runs of 4, 16 or 64.
    for width, depth in ((5, 16), (7, 67), (3, 150), (6, 11), (2, 21)):
        x = sweep.input(width, depth)
        sweep.output(g.MatMul(x, sweep.weights(depth, channels[-1])), 2048.0)
    for n, width, size, stride in zip(
        channels, (23, 1, 7, 13, 14, 5), (3, 5, 2, 3, 7, 4), (1, 1, 2, 2, 1, 1), strict=False
    ):
        weights = sweep.weights(n, 1, size, size)
        x = sweep.input(1, n, 3, width)
        sweep.output(g.Conv(x, weights, group=n, pads=[size // 2] * 4, strides=[stride] * 2))


@pytest.mark.parametrize(
    ("cpu", "precision"),
    [
        *((cpu, precision) for cpu in (*ALL_CPUS, "cortex-m55") for precision in ("f32", "i8")),
        *(
            pytest.param(cpu, "i8", marks=pytest.mark.slow)
            for cpu in ("cortex-m0plus", "cortex-m3", "rv32imc")
        ),
    ],
)
def test_tiles(cpu, precision):
    sweep = Sweep(precision)
    add_contractions(sweep, channel_edges(cpu))
    lanes = LANES[cpu]
    for n in (lanes + 1, 8 * lanes, 16 * lanes + 3):
        x = sweep.input(1, n, 4, 4)
        sweep.output(sweep.g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]), 1.0)
        sweep.output(sweep.g.GlobalAveragePool(x), 1.0)
    sweep.check(cpu)


def test_small_weights_fill_sixteen_bits_and_larger_ones_take_the_other_kernel():
    g, cpu, inputs, outputs = Graph(), "x86-64-v3", [], []
    edges = zip(channel_edges(cpu), (1, 7, 13, 4, 5, 9), (8, 16, 24, 40, 8, 64), strict=True)
    for n, rows, depth in edges:
        for total in (128, 129):
            # Along the depth: eights, their two steps, the two sums in a lane, and a pair.
            fours = g.random.multinomial(total, [0.25] * 4, (n, depth // 8, 2))
            fours *= g.random.choice([-1, 1], (n, depth // 8, 2, 1))
            weights = fours.reshape(n, -1, 2, 2, 2).swapaxes(2, 3).reshape(n, depth).T
            x = g.random.integers(0, 256, (rows, depth), np.uint8)
            x[0] = 255
            name = g.input(f"x{len(inputs)}", x.shape, np.uint8)
            outputs.append((g.MatMulInteger(name, weights.astype(np.int8)), x @ weights))
            inputs.append(x)
        # Pairs of 64 fill 16 bits, and those of 65 overflow them.
        for largest in (64, 65):
            weights = extremes(g.random, (n, depth), -largest, largest, int).T
            outputs.append((g.MatMulInteger(name, weights.astype(np.int8)), x @ weights))
    artifact = compile_for(g.model(*(name for name, _ in outputs)), cpu)
    source = "".join(file.read_text() for file in artifact.path.glob("*.c"))
    assert "fr_tile_matmul_i8_small(" in source
    assert ".short_sum = 2" in source
    assert ".short_sum = 4" in source
    assert "fr_tile_matmul_i8(" in source
    for actual, (name, expected) in zip(run_artifact(artifact, inputs), outputs, strict=True):
        np.testing.assert_array_equal(actual, expected, err_msg=name)


@pytest.mark.parametrize("cpu", ["generic", "native", "cortex-a53", "cortex-m7"])
def test_sixteen_bit_tiles(cpu):
    sweep = Sweep("i16")
    add_contractions(sweep, [15, 16, 17])
    sweep.check(cpu)


def extremes(random, shape, least, greatest, dtype):
    """The first row is all `least`, the second all `greatest`, and the rest a mix of both."""
    values = random.choice([least, greatest], shape)
    values[0], values[1] = least, greatest
    return values.astype(dtype)


@pytest.mark.parametrize("cpu", [*X86_CPUS, "cortex-a53"])
def test_extreme_integers_overflow_no_narrow_sum(cpu):
    g, inputs, outputs, expected = Graph(), [], [], []
    for input_type, weight_type, least, depth in (
        (np.int8, np.int8, -128, 70),
        (np.uint8, np.int8, -127, 70),
        (np.int16, np.int8, -127, 1031),
        (np.uint16, np.int8, -128, 1031),
        (np.int16, np.int16, -32768, 9),
        (np.uint16, np.int16, -32767, 1),
        (np.uint16, np.int16, -32768, 70001),
    ):
        limits, most = np.iinfo(input_type), np.iinfo(weight_type).max
        x = extremes(g.random, (5, depth), limits.min, limits.max, input_type)
        w = extremes(g.random, (9, depth), least, most, weight_type).T
        sums = x.astype("i8") @ w.astype("i8")
        result_type = np.dtype(f"i{x.itemsize}")
        scale = 2.0 ** np.ceil(np.log2(np.abs(sums).max() / np.iinfo(result_type).max))
        source = g.input(f"x{len(inputs)}", x.shape, input_type)
        product = g.MatMul(g.DequantizeLinear(source, 1.0), g.DequantizeLinear(w, 1.0))
        outputs.append(g.QuantizeLinear(product, float(scale), np.zeros((), result_type)))
        inputs.append(x)
        expected.append(np.rint(sums.astype("f") / scale))
    artifact = compile_for(g.model(*outputs), cpu, emulated=True)
    products = [layer for layer in artifact.manifest["layers"] if layer["macs"]]
    assert [layer["dtype"] for layer in products] == ["i8"] * 2 + ["i16"] * 5
    assert not [layer for layer in products if layer["declined"]]
    for actual, wanted in zip(run_artifact(artifact, inputs), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("cpu", ["x86-64-v3", "x86-64-v4", "cortex-a53"])
def test_winograd_tiles(cpu):
    g = Graph()
    outputs = []
    for batch, depth, n, height, width in (
        (1, 64, 64, 24, 24),
        (2, 47, 49, 21, 19),
        (1, 96, 128, 3, 41),
    ):
        x = g.input(f"x{len(outputs)}", (batch, depth, height, width))
        outputs.append(g.Relu(g.Conv(x, g.weights(n, depth, 3, 3), g.weights(n), pads=[1] * 4)))
    artifact = assert_matches(g.model(*outputs), cpu=cpu)
    assert [layer["kernel"] for layer in artifact.manifest["layers"]].count("winograd_conv") == 3


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_winograd_spreads_no_infinity_beyond_the_window(poison):
    g = Graph()
    model = g.model(g.Conv(g.input("x", (1, 64, 24, 24)), g.weights(64, 64, 3, 3), pads=[1] * 4))
    x = g.random.standard_normal((1, 64, 24, 24)).astype("f")
    x[0, 63, 10, 13] = poison
    artifact = assert_matches(model, [x], cpu="native -winograd=1")
    assert "winograd_conv" in [layer["kernel"] for layer in artifact.manifest["layers"]]
    assert (~np.isfinite(run_artifact(artifact, [x])[0])).sum() == 64 * 3 * 3
