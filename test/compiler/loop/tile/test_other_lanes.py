"""Loops over elements that are not 32 bits wide: blocks for the C compiler, and gathers."""

import numpy as np
import pytest

import ferrule
from graphs import Graph
from running import assert_matches, compile_for, onnx_runtime


def test_blocks_and_the_rest_cover_every_element():
    g = Graph()
    a, b = (g.input(name, ("length",), np.int64) for name in "ab")
    mask = g.input("mask", ("length",), np.bool_)
    wide = g.Cast(g.input("x", ("length",)), to=7)
    model = g.model(g.Add(a, b), g.Equal(a, b), g.Not(mask), wide)
    artifact = compile_for(model, "x86-64-v3")
    assert (artifact.path / "lib0.c").read_text().count("FR_INDEPENDENT") == 4
    vm = ferrule.VirtualMachine(artifact.path, threads=2)
    for length in (1, 63, 64, 65, 4096, 4227):
        inputs = [*g.random.integers(-1, 2, (2, length)) << 40, g.random.random(length) < 0.5]
        inputs.append(g.random.standard_normal(length, "f") * 1e12)
        for actual, expected in zip(vm.run(inputs), onnx_runtime(model, inputs), strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_a_float_that_no_integer_holds_gives_zero_in_blocks_and_in_vectors():
    g = Graph()
    x = g.input("x", (512,))
    artifact = compile_for(g.model(g.Cast(x, to=7), g.Cast(x, to=6)), "x86-64-v3")
    powers = np.float32(2) ** np.arange(-4, 66, dtype="f")
    values = [
        np.nan,
        np.inf,
        0,
        1e-40,
        *powers,
        *np.nextafter(powers, 0),
        *powers * np.float32(1.3),
    ]
    x = np.resize(np.float32([*values, *np.negative(values)]), 512)
    expected = np.int64([int(v) if -(2**63) <= v < 2**63 else 0 for v in x.tolist()])
    wide, narrow = ferrule.VirtualMachine(artifact.path).run([x])
    np.testing.assert_array_equal(wide, expected)
    np.testing.assert_array_equal(narrow, expected.astype("i4"))


def test_blocks_of_pixels_move_to_the_channels_in_one_copy():
    g = Graph()
    artifact = assert_matches(g.model(g.SpaceToDepth(g.input("x", (1, 3, 6, 22)), blocksize=2)))
    assert artifact.manifest["memory"]["arena_bytes"] == 0


@pytest.mark.parametrize("cpu", ["x86-64-v3", "cortex-a53"])
def test_an_interpolation_gathers_bytes_and_halfwords(cpu):
    g, outputs = Graph(), []
    for dtype, step in ((np.int8, 0.03), (np.uint8, 0.03), (np.int16, 2e-4)):
        x = g.qdq(g.input(f"x{len(outputs)}", (1, 2, 5, 13)), step, 9, dtype)
        y = g.Resize(x, None, None, [1, 2, 9, 29], mode="linear")
        outputs.append(g.qdq(y, step * 1.1, 3, dtype))
    source = (assert_matches(g.model(*outputs), cpu=cpu).path / "lib0.c").read_text()
    assert "fr_fetch_u8(" in source
    assert "fr_fetch_u16(" in source


def test_a_half_float_is_rounded_once_around_a_clamp():
    g = Graph()
    half = g.Cast(g.input("x", (1000,)), to=10)
    artifact = compile_for(g.model(g.Clip(half, np.float16(-0.1), np.float16(65504))), "generic")
    assert (artifact.path / "lib0.c").read_text().count("fr_to_f16") == 1
    x = g.random.standard_normal(1000, "f") * np.float32(0.1)
    x[:6] = np.nan, np.inf, -np.inf, 65519, 65520, -0.09997
    with np.errstate(over="ignore"):
        expected = np.clip(x.astype("f2"), np.float16(-0.1), np.float16(65504))
    np.testing.assert_array_equal(ferrule.VirtualMachine(artifact.path)["main"](x), expected)
