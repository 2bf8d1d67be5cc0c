"""Sizes that the data decides, and dimensions that have no bound."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ferrule
from graphs import Graph
from running import build_program, compile_for, run_artifact
from streams import assert_agrees


def selections():
    g = Graph()
    x, k = g.input("x", ("n", 3)), g.input("k", (1,), np.int64)
    first = g.Squeeze(g.Slice(x, [0], [1], [1]), [1])
    mask = g.Greater(first, 0.0)
    rows = g.GatherND(x, g.Transpose(g.NonZero(mask)))
    # Found separately, and yet known to have one length.
    paired = g.Concat(rows, g.Unsqueeze(g.Compress(first, mask), [1]), axis=1)
    return g.model(
        g.NonZero(g.Reshape(x, [-1, 1, 3])),
        g.Relu(g.MatMul(paired, g.weights(4, 5))),
        g.Slice(rows, [0], [2]),
        g.Slice(x, k, [-100], [0], [-2]),
        g.ReduceSum(rows, [0]),
        g.Shape(rows),
        *g.TopK(x, k, axis=0, outputs=2),
        *g.Unique(x, outputs=4),
        *g.Unique(x, axis=0, sorted=0, outputs=4),
    )


@pytest.mark.parametrize(
    ("rows", "after"),
    [
        pytest.param((1, 19), "import", marks=pytest.mark.slow),
        ((1, 19), None),
        pytest.param((1, None), None, marks=pytest.mark.slow),
    ],
    ids=["reference", "bounded", "unbounded"],
)
def test_outputs_have_the_length_that_the_data_gives(rows, after):
    model = selections()
    artifact = compile_for(model, shapes={"x": (rows, 3)}, reference_after=after)
    random = np.random.default_rng(0)
    frames = [
        [random.integers(low, high, (n, 3)).astype(np.float32), np.array([k])]
        for n, k, low, high in ((19, 19, 1, 3), (19, 4, -1, 2), (7, 1, -2, 1), (1, 1, 0, 1))
    ]
    assert_agrees(model, artifact, frames, sanitize=rows[1] is None)


@pytest.mark.parametrize("sanitize", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_detector_head_suppresses_boxes_and_pools_the_rest(sanitize):
    g = Graph()
    image, scores = g.input("image", (1, 3, 12, 10)), g.input("scores", (1, 2, 30))
    boxes, limit = g.input("boxes", (1, 30, 4)), g.input("limit", (1,), np.int64)
    features = g.Conv(image, g.weights(5, 3, 3, 3), pads=[1] * 4)
    kept = g.NonMaxSuppression(boxes, scores, [8], [0.3], [0.5])
    rois = g.Gather(g.Squeeze(boxes, [0]), g.Gather(kept, 2, axis=1))
    which = g.Gather(kept, 0, axis=1)
    size = {"output_height": 3, "output_width": 2}
    pooled = g.RoiAlign(features, rois, which, spatial_scale=0.5, **size)
    model = g.model(
        kept,
        g.Conv(pooled, g.weights(4, 5, 3, 2)),
        g.RoiAlign(features, rois, which, mode="max", sampling_ratio=2, **size),
        g.NonMaxSuppression(boxes, scores, limit, [0.1], center_point_box=1),
    )
    artifact = compile_for(model)
    assert artifact.manifest["outputs"][0]["max_shape"] == [16, 3]
    random = np.random.default_rng(0)

    def frame(best, limit):
        corners = random.uniform(-2, 16, (1, 30, 2))
        sides = corners, corners + random.uniform(0.1, 12, corners.shape)
        arrays = random.normal(size=(1, 3, 12, 10)), random.uniform(0, best, (1, 2, 30))
        floats = [array.astype(np.float32) for array in (*arrays, np.concatenate(sides, 2))]
        return [*floats, np.array([limit])]

    frames = [frame(1, 100), frame(0.55, 3), frame(0.4, 0)]
    assert_agrees(model, artifact, frames, sanitize)


def convolutions():
    g = Graph()
    x = g.input("x", ("batch", 3, "height", "width"))
    y = g.Relu(g.Conv(x, g.weights(8, 3, 3, 3), pads=[1] * 4))
    y = g.Add(y, g.Conv(y, g.weights(8, 8, 3, 3), pads=[1] * 4))
    y = g.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2])
    return g.model(y, g.Softmax(g.Flatten(g.GlobalAveragePool(y))))


def test_the_arena_grows_with_dimensions_that_have_no_bound(tmp_path):
    model = convolutions()
    artifact = compile_for(model, shapes="1..x3x2..x2..", embed_weights=True)
    random = np.random.default_rng(0)
    shapes = ((1, 3, 2, 2), (3, 3, 17, 40), (1, 3, 300, 5), (2, 3, 4, 4))
    assert_agrees(model, artifact, [[random.standard_normal(s, np.float32)] for s in shapes])

    assert "MODEL_ARENA_BYTES" not in (artifact.path / "lib0.h").read_text()
    source = Path(__file__).with_name("sized_arena.c")
    library = artifact.path / "lib0.out"
    subprocess.run([build_program(tmp_path, f"-I{artifact.path}", source, library)], check=True)


@pytest.mark.parametrize(
    ("cpu", "options", "message"),
    [
        ("cortex-m7", {}, "have no bound, which this target needs"),
        ("c7x", {"shapes": "1x3x2..x8"}, "dimension 'height' needs an upper bound"),
        ("generic", {"shapes": "1..x3x8x8", "max_arena": 1 << 30}, "'batch' has no bound"),
    ],
)
def test_a_missing_bound_is_named_where_one_is_needed(cpu, options, message):
    with pytest.raises(ferrule.CompileError, match=re.escape(message)):
        ferrule.compile(convolutions(), f"c_static -mcpu={cpu}", **options)


def repeated_frames():
    """As in a speech synthesiser: the data says how many frames the later layers work on."""
    g = Graph()
    x, durations = g.input("x", (1, 2, "n")), g.input("durations", ("n",), np.int64)
    ends = g.CumSum(durations, 0)
    frames = g.Range(0, g.ReduceMax(ends, keepdims=0), 1, name="frames")
    sources = g.ReduceSum(
        g.Cast(g.LessOrEqual(g.Unsqueeze(ends, [1]), frames), to=7), [0], keepdims=0
    )
    y = g.Conv(g.Gather(x, sources, axis=2), g.weights(3, 2, 3))
    return g.model(g.ConvTranspose(g.Relu(y), g.weights(3, 1, 4), strides=[2]))


@pytest.mark.parametrize("after", ["import", None])
def test_a_range_that_the_data_ends(after):
    model = repeated_frames()
    artifact = compile_for(model, shapes={"frames_size": range(41)}, reference_after=after)
    x = np.random.default_rng(0).standard_normal((1, 2, 3), np.float32)
    assert_agrees(model, artifact, [[x, np.int64(d)] for d in ([1, 1, 1], [2, 0, 9], [20, 1, 19])])
    with ferrule.VirtualMachine(artifact.path) as vm:
        for durations, message in (([20, 2, 19], "from 0 to 40"), ([1, 1, 0], "at least 3")):
            with pytest.raises(ferrule.InputError, match=f"frames_size must be {message}"):
                vm.run([x, np.int64(durations)])
    unbounded = compile_for(model, reference_after=after)
    assert_agrees(model, unbounded, [[x, np.int64(d)] for d in ([2, 0, 9], [1, 1, 1], [90, 1, 9])])


def test_shapes_that_hold_a_value_of_the_data():
    g = Graph()
    x, k = g.input("x", (1, 1, 6)), g.input("k", (1,), np.int32)
    shape = g.Cast(g.Concat(np.int32([1, 1]), k, axis=0), to=7)
    wide = g.Cast(k, to=7)
    nodes = {
        "expand": g.Expand(g.ReduceMax(x), shape, name="expand"),
        "fill": g.ConstantOfShape(g.Concat(wide, [2], axis=0), name="fill"),
        "tile": g.Tile(x, shape, name="tile"),
        "resize": g.Resize(x, None, None, shape, mode="linear", name="resize"),
        "reshape": g.Reshape(x, g.Concat(wide, g.Div([6], wide), axis=0), name="reshape"),
    }
    model = g.model(*nodes.values())
    artifact = compile_for(model, shapes=[f"{name}_size=0..8" for name in nodes])
    x = np.float32([[[3, 1, 4, 1, 5, 9]]])
    assert_agrees(model, artifact, [[x, np.int32([k])] for k in (1, 2, 6)])
    with ferrule.VirtualMachine(artifact.path) as vm:
        for k in (4, 9, -1):
            with pytest.raises(ferrule.InputError):
                vm.run([x, np.int32([k])])


def test_sizes_that_were_found_apart_are_compared_before_they_are_used():
    g = Graph()
    a, b = g.input("a", (40, 1)), g.input("b", (3, 1))
    kept = [g.Exp(g.Compress(x, g.Greater(g.Squeeze(x), 0.0), axis=0)) for x in (b, a)]
    model = g.model(g.Concat(*kept, axis=1))
    artifact = compile_for(model)
    few, many = np.float32(np.c_[:40] - 37), np.ones((40, 1), np.float32)
    assert_agrees(model, artifact, [[few, np.float32([[1], [-1], [2]])]])
    with pytest.raises(ferrule.RunError, match=r"not compiled for: in Concat .* must equal"):
        run_artifact(artifact, [many, many[:3]], sanitize=True)
