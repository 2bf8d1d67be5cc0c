"""Tiling through L2 changes no bit of a result, and keeps to its budget."""

import numpy as np
import pytest

import ferrule
from c7x_models import MMALIB, Layers, small_network

KIB = 1024


def random_layers(seed, mmalib):
    """Weights are large where they are streamed, and images where rows are."""
    random = np.random.default_rng(seed)
    layers = Layers(np.int16 if mmalib and seed % 3 == 2 else np.int8, seed % 2 == 1, seed)
    for number in range(4 if mmalib else 2):
        kernel, stride = int(random.choice([1, 3, 5])), int(random.integers(1, 3))
        channels, height, width = map(int, random.integers(8, 14 if mmalib else 70, 3))
        image = (int(random.integers(1, 3)), channels * (5 if mmalib else 1), height, width)
        outputs = int(random.integers(60, 400) if mmalib else random.integers(3, 9))
        window = {"pads": [kernel // 2] * 4, "strides": [stride] * 2}
        layers.conv(f"conv{number}", image, outputs, (kernel, kernel), **window)
    rows, depth, columns = map(int, random.integers(100, 300, 3))
    layers.matmul("matmul", (1 if mmalib else rows, depth), columns if mmalib else 8)
    return layers, int(32 * KIB * 4 ** random.uniform(0, 1 if seed < 2 else 2.6))


@pytest.mark.parametrize("mmalib", [1, 0])
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))]
)
def test_tiled_and_untiled_results_are_identical(on_c7x, seed, mmalib):
    layers, budget = random_layers(seed, mmalib)
    model = layers.model()
    untiled, expected = on_c7x(model, layers.inputs, f"-mmalib={mmalib} -l2-sram-size=0")
    assert "tvm_dsp_dma_copy" not in untiled["imports"]
    for size in (32 * KIB, budget):
        tiled, actual = on_c7x(model, layers.inputs, f"-mmalib={mmalib} -l2-sram-size={size}")
        assert "tvm_dsp_dma_copy" in tiled["imports"]
        assert 0 < tiled["memory"]["l2_bytes"] <= size
        for ours, theirs in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.quick
def test_weight_tiles_travel_during_compute_and_within_the_budget():
    model, inputs = small_network()
    artifact = ferrule.compile(model, f"{MMALIB} -l2-sram-size={64 * KIB}")
    with ferrule.VirtualMachine(artifact.path) as vm:
        vm.emulator.configure(l2_bytes=64 * KIB)
        vm.run(inputs)
        counts = vm.emulator.counts()
    assert counts.overlapped_transfers == counts.later_transfers > 0
    weights, padded_inputs = 16 * 27 + 256 * 144 + 64 * 256, 3 * 14 * 14 + 16 * (8 * 64 + 36) + 256
    assert counts.dma_bytes == weights + padded_inputs
    assert counts.l2_peak == artifact.manifest["memory"]["l2_bytes"] <= 64 * KIB
    assert counts.mma_macs - counts.mma_macs_from_l2 == 16 * 9 * 8 * 64, "the depthwise weights"


def test_what_does_not_fit_runs_from_ddr_and_says_why(on_c7x):
    manifest, _ = on_c7x(*small_network(), "-mmalib=1 -l2-sram-size=512")
    (wide,) = (x for x in manifest["layers"] if x["offloaded"] and x["sources"][0] == "wide")
    assert any(reason.startswith("reads its weights from DDR") for reason in wide["declined"])
    assert any(reason.startswith("reads its input from DDR") for reason in wide["declined"])


def test_no_loop_touches_l2_unless_the_user_asks():
    def slow_forms(attributes):
        target = f"c_static -mcpu=c7x {attributes}"
        manifest = ferrule.compile(small_network()[0], target, dsp_mode="c7x_dload").manifest
        return "".join(form for layer in manifest["layers"] for form in layer["slow"])

    assert "L2" not in slow_forms("-mmalib=1") + slow_forms("-mmalib=1 -avoid=conv-i8")
    assert "L2" not in slow_forms("")
    assert "has a loop that reads L2" in slow_forms("-l2-sram-size=65536")


def test_an_input_of_an_odd_size_is_staged_whole(on_c7x):
    layers = Layers()
    layers.conv("stem", (1, 3, 151, 149), 8, (3, 3), strides=[2, 2])
    manifest, (actual,) = on_c7x(layers.model(), layers.inputs)
    assert manifest["memory"]["l2_bytes"] > 3 * 151 * 149 > 65535
    _, (expected,) = on_c7x(layers.model(), layers.inputs, "-mmalib=1 -avoid=l2")
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (f"{MMALIB} -l2-sram-size=2000000", {}, "from 0 to 1310720"),
        (f"{MMALIB} -l2-sram-size=big", {}, "number of bytes"),
        ("c_static -mcpu=generic -mmalib=1", {}, "not available"),
        ("c_static -mcpu=generic", {"dsp_mode": "c7x_host"}, "needs -mcpu=c7x"),
        (MMALIB, {"dsp_mode": "board"}, "unknown DSP mode"),
    ],
)
def test_bad_options_are_refused(target, options, message):
    with pytest.raises(ferrule.CompileError, match=message):
        ferrule.compile(small_network()[0], target, **options)
