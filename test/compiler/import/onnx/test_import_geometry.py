"""Window, slice and resize geometry that other compilers and runtimes have got wrong.

Where ONNX Runtime or onnx.reference is itself wrong, the answer is derived from the specification.
"""

import numpy as np
import pytest

from graphs import Graph
from running import assert_close, assert_matches, onnx_reference, run

pytestmark = pytest.mark.parametrize("after", ["import", None], ids=["reference", "optimised"])

INT64_MAX = 2**63 - 1


def floats(values, *shape):
    return np.asarray(values, np.float32).reshape(shape or -1)


def test_ceil_mode_counts_padding_but_not_overhang_and_drops_a_window_in_padding(after):
    g = Graph(opset=18)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    mean = g.AveragePool(g.input("x", (1, 1, 4, 4)), count_include_pad=1, **window)
    most = g.MaxPool(
        g.input("row", (1, 1, 5)), kernel_shape=[3], strides=[3], pads=[1, 1], ceil_mode=1
    )
    inputs = [floats(range(1, 17), 1, 1, 4, 4), floats([-5, -4, -1, -2, -3], 1, 1, 5)]
    mean, most = run(g.model(mean, most), inputs, reference_after=after)
    sums = floats([14, 30, 12, 57, 99, 36, 27, 45, 16], 1, 1, 3, 3)
    assert_close(mean, sums / floats(np.outer([3, 3, 2], [3, 3, 2]), 3, 3))
    assert mean[0, 0, 2, 2] == 4
    assert most.tolist() == [[[-4, -1]]]


def test_a_zero_pad_before_a_max_pool_stays_zero_and_a_negative_pad_crops(after):
    g = Graph()
    x = g.input("x", (1, 2, 6, 6))
    most = g.MaxPool(g.Pad(x, [0, 0, 1, 1] * 2), kernel_shape=[3, 3])
    cropped = g.Conv(g.Pad(x, [0, 0, -1, 2, 0, 0, 1, -2]), g.weights(3, 2, 3, 3))
    negative = -g.random.uniform(1, 2, (1, 2, 6, 6)).astype(np.float32)
    assert_matches(g.model(most, cropped), [negative], reference_after=after)


def test_same_padding_uses_the_dilated_extent_and_the_input_size(after):
    g = Graph()
    x = g.input("x", (1, 2, 7, 8))
    outputs = [
        g.Conv(x, g.weights(2, 2, k, k), auto_pad=mode, strides=[s, s], dilations=[d, d])
        for mode in ("SAME_UPPER", "SAME_LOWER")
        for k, s, d in ((2, 1, 1), (3, 2, 1), (4, 3, 1), (2, 2, 3), (1, 3, 1))
    ]
    model = g.model(*outputs)
    inputs = [g.random.standard_normal((1, 2, 7, 8), np.float32)]
    actual = run(model, inputs, reference_after=after)
    for name, ours, theirs in zip(outputs, actual, onnx_reference(model, inputs), strict=True):
        assert_close(ours, theirs, name=name)


def test_transposed_convolutions(after):
    g = Graph()
    x = g.input("x", (1, 4, 4, 4))
    outputs = [
        g.ConvTranspose(x, g.weights(4, 3, 3, 3), g.weights(3 * options.get("group", 1)), **options)
        for options in (
            {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
            {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
            {"strides": [3, 2], "output_padding": [2, 1], "pads": [1, 0, 0, 2], "group": 2},
            {"strides": [2, 2], "pads": [3, 0, 0, 4]},
            {"strides": [2, 2], "output_shape": [8, 7]},
            {"dilations": [2, 3], "group": 4},
        )
    ]
    artifact = assert_matches(g.model(*outputs), reference_after=after)
    assert artifact.manifest["outputs"][0]["shape"] == [1, 3, 8, 8]


def test_per_channel_parameters_move_with_transposed_weights(after):
    g = Graph()
    x = g.input("x", (1, 4, 3, 3))
    outputs = [
        g.ConvTranspose(x, g.quantised_weights(4, 3, 2, 3, axis=axis), strides=[2, 1], group=group)
        for axis, group in ((1, 1), (1, 2), (0, 1), (0, 2), (0, 4), (3, 1))
    ]
    assert_matches(g.model(*outputs), reference_after=after)


def test_groups_and_depth_multipliers_in_one_to_three_dimensions(after):
    g = Graph()
    outputs = []
    for rank in (1, 2, 3):
        x = g.input(f"x{rank}", (2, 4, *[5] * rank))
        for groups, channels in ((2, 6), (4, 8)):
            weights = g.weights(channels, 4 // groups, *[3] * rank)
            pads = [1] * rank + [0] * rank
            outputs.append(g.Conv(x, weights, g.weights(channels), group=groups, pads=pads))
    assert_matches(g.model(*outputs), reference_after=after)


def test_nearest_resize_breaks_ties_exactly_and_clamps(after):
    g = Graph()
    x = g.input("x", (20,))
    outputs = [
        g.Resize(x, None, None, [6], nearest_mode="round_prefer_ceil"),
        g.Resize(x, None, None, [6], nearest_mode="round_prefer_floor"),
        g.Resize(x, None, None, [60], nearest_mode="ceil"),
        g.Resize(x, None, None, [60], nearest_mode="floor"),
    ]
    up, down, ceil, floor = run(g.model(*outputs), [floats(range(20))], reference_after=after)
    assert up.tolist() == [1, 5, 8, 11, 15, 18]
    assert down.tolist() == [1, 4, 8, 11, 14, 18]
    assert ceil.tolist() == [min((i + 1) // 3, 19) for i in range(60)]
    assert floor.tolist() == [max((i - 1) // 3, 0) for i in range(60)]


def test_slices_with_negative_steps(after):
    g = Graph()
    x = g.input("x", (10,))
    cases = {
        (9, 0, -3): [9, 6, 3],
        (0, 5, -1): [],
        (9, INT64_MAX, -1): [],
        (INT64_MAX, -INT64_MAX - 1, -4): [9, 5, 1],
        (-100, 100, INT64_MAX): [0],
    }
    outputs = [g.Slice(x, [start], [end], [0], [step]) for start, end, step in cases]
    actual = run(g.model(*outputs), [floats(range(10))], reference_after=after)
    assert [y.tolist() for y in actual] == list(cases.values())


def test_softmax_before_opset_13_flattens_from_axis_1(after):
    g = Graph(opset=11)
    model = g.model(g.Softmax(g.input("x", (2, 3, 4))))
    x = g.random.standard_normal((2, 3, 4), np.float32)
    (y,) = run(model, [x], reference_after=after)
    assert_close(y, np.exp(x) / np.exp(x).sum((1, 2), keepdims=True))


def test_gemm_and_matmul_of_every_rank_with_scalars_and_empty_tensors(after):
    g = Graph()
    a, row, batch = g.input("a", (3, 4)), g.input("row", (4,)), g.input("batch", (2, 1, 4, 3))
    scalar, empty = g.input("scalar", ()), g.input("empty", (3, 0))
    outputs = [
        g.Gemm(a, g.weights(5, 4), g.weights(5), transB=1),
        g.Gemm(a, g.weights(3, 5), g.weights(4, 1), transA=1, alpha=0.5, beta=2.0),
        g.Gemm(a, g.weights(4, 5), scalar),
        g.MatMul(row, row),
        g.MatMul(row, batch),
        g.MatMul(a, row),
        g.MatMul(a, batch),
        g.MatMul(batch, g.weights(5, 3, 2)),
        g.MatMul(empty, np.zeros((0, 2), np.float32)),
        g.Mul(empty, scalar),
        g.Concat(empty, a, axis=1),
        g.ReduceSum(empty, [1]),
    ]
    assert_matches(g.model(*outputs), reference_after=after)


@pytest.mark.parametrize("seed", range(3))
def test_random_poolings(after, seed):
    g = Graph(seed=seed)
    rank = seed + 1
    x = g.input("x", (2, 3, *g.random.integers(7, 11, rank).tolist()))
    outputs = []
    for _ in range(5):
        kernel = g.random.integers(1, 4, rank)
        window = {
            "kernel_shape": kernel.tolist(),
            "strides": g.random.integers(1, 4, rank).tolist(),
            "dilations": g.random.integers(1, 3, rank).tolist(),
            "pads": g.random.integers(0, np.tile(kernel, 2)).tolist(),
            "ceil_mode": int(g.random.integers(2)),
        }
        outputs += g.MaxPool(x, outputs=2, **window)
        outputs.append(g.AveragePool(x, count_include_pad=int(g.random.integers(2)), **window))
    assert_matches(g.model(*outputs), reference_after=after)


def test_a_scalar_picked_from_a_transposed_tensor(after):
    g = Graph()
    x = g.Transpose(g.input("x", (2, 3)))
    picked = g.GatherND(x, g.input("position", (2,), np.int64))
    model = g.model(g.Mul(picked, g.input("factor", ())), g.Add(g.ReduceSum(x, keepdims=0), picked))
    inputs = [floats(range(6), 2, 3), np.int64([2, 1]), np.array(2, np.float32)]
    assert [y.item() for y in run(model, inputs, reference_after=after)] == [10, 20]


def test_tiles_and_threads_pad_at_the_true_edges_only(after):
    """Any padding inside the image would raise a maximum of negative data, or lower a sum."""
    g = Graph()
    x = g.input("x", (1, 5, 67, 61))
    window = {"kernel_shape": [3, 3], "pads": [1] * 4}
    outputs = [g.MaxPool(x, **window), g.AveragePool(x, count_include_pad=1, **window)]
    outputs.append(g.Conv(x, np.ones((2, 5, 3, 3), np.float32), **window))
    negative = -g.random.uniform(1, 2, (1, 5, 67, 61)).astype(np.float32)
    assert_matches(g.model(*outputs), [negative], threads=3, reference_after=after)
