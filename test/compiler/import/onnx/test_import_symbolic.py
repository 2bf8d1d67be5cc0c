"""One compiled model at every size within its bounds."""

import itertools

import numpy as np
import onnx
import pytest

import ferrule
from graphs import Graph
from running import assert_close, compile_for, onnx_runtime

pytestmark = pytest.mark.parametrize("after", ["import", None], ids=["reference", "optimised"])


def check_every_size(g, outputs, bounds, after):
    model = g.model(*outputs)
    artifact = compile_for(model, shapes={"x": bounds}, reference_after=after)
    ranges = [range(b[0], b[1] + 1) if isinstance(b, tuple) else [b] for b in bounds]
    with ferrule.VirtualMachine(artifact.path) as vm:
        for shape in itertools.product(*ranges):
            x = g.random.standard_normal(shape, np.float32)
            for name, ours, theirs in zip(
                outputs, vm["main"](x), onnx_runtime(model, [x]), strict=True
            ):
                assert_close(ours, theirs, name=f"{name} at {shape}")


def test_windows_and_resizes(after):
    g = Graph()
    x = g.input("x", ("n", 2, "h", "w"))
    halved = {"strides": [2, 2]}
    window = {"kernel_shape": [3, 3], **halved}
    outputs = [
        # The two sides reach the same size by different formulas.
        g.Add(
            g.Conv(x, g.weights(3, 2, 3, 3), pads=[1] * 4, **halved),
            g.Conv(x, g.weights(3, 2, 1, 1), **halved),
        ),
        g.Conv(x, g.weights(3, 2, 3, 3), auto_pad="SAME_UPPER", **halved),
        g.ConvTranspose(x, g.weights(2, 3, 3, 3), pads=[1] * 4, **halved),
        g.MaxPool(x, ceil_mode=1, **window),
        g.MaxPool(x, auto_pad="SAME_LOWER", **window),
        g.AveragePool(x, pads=[1] * 4, **window),
        g.GlobalAveragePool(x),
        g.Resize(x, None, [1.0, 1.0, 2.0, 0.5]),
        g.Resize(x, None, None, [4, 3], axes=[2, 3], mode="linear"),
        g.Pad(x, [0, 0, 2, 1] * 2, mode="reflect"),
    ]
    check_every_size(g, outputs, ((1, 2), 2, (5, 8), (6, 7)), after)


def test_formulas_that_change_within_the_range(after):
    g = Graph()
    x = g.input("x", (2, "n"))
    cropped = g.CenterCropPad(x, [6], axes=[1])
    outputs = [
        cropped,
        g.Slice(x, [1], [7], [1]),
        g.TopK(x, g.Min(g.Shape(x, start=1), [5]), outputs=2)[0],
        g.Resize(x, None, [1.0, 0.6]),
        g.Resize(x, None, None, [2, 4], mode="linear", antialias=1),
        g.Pad(x, g.Concat([0, 0, 0], g.Max(g.Sub([8], g.Shape(x, start=1)), [0]), axis=0)),
    ]
    check_every_size(g, outputs, (2, (3, 11)), after)


def test_shape_arithmetic(after):
    g = Graph()
    x = g.input("x", ("n", "length", 6))
    shape = g.Shape(x)
    batch, length = g.Gather(shape, [0]), g.Gather(shape, 1)
    heads = g.Transpose(g.Reshape(x, g.Concat(batch, [-1, 2, 3], axis=0)), perm=[0, 2, 1, 3])
    scores = g.Softmax(g.MatMul(heads, g.Transpose(heads, perm=[0, 1, 3, 2])))
    # PyTorch writes `expand(n, -1, -1)` like this.
    wanted = g.Concat(batch, [-1, -1], axis=0)
    sizes = g.Where(g.Equal(wanted, -1), g.ConstantOfShape([3], value=one()), wanted)
    outputs = [
        scores,
        shape,
        g.Reshape(x, g.Concat(g.Mul(batch, length), [6], axis=0)),
        g.Add(x, g.Gather(g.weights(8, 6), g.Range(0, length, 1))),
        g.Add(x, g.Slice(g.weights(8, 6), [0], g.Unsqueeze(length, [0]))),
        g.Concat(g.Expand(g.weights(1, 1, 6), sizes), x, axis=1),
        g.Gather(x, -1, axis=1),
        g.Slice(x, [1], [2**63 - 1], [1], [2]),
        g.Slice(x, [-1], [-(2**63)], [1], [-1]),
        g.Slice(x, [0], g.Div(g.Unsqueeze(length, [0]), 2), [1]),
        g.Div(x, g.Cast(g.Size(x), to=onnx.TensorProto.FLOAT)),
        g.LayerNormalization(x, g.weights(6)),
        g.ReduceMean(x, [1]),
    ]
    check_every_size(g, outputs, ((1, 3), (2, 7), 6), after)


def one():
    return onnx.numpy_helper.from_array(np.int64([1]))
