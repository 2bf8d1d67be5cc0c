"""Layers that multiply and sum."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.layers.graph import Graph, Row, Shape, spell


def _convolution(
    shape: Shape, filters: int, window: Shape, note: str = "", dtype: str = "", **attributes: Any
) -> Row:
    """With as much padding as keeps the size; `dtype` is that of quantised activations."""
    dilations = attributes.get("dilations", [1] * len(window))
    pads = [size // 2 * dilation for size, dilation in zip(window, dilations, strict=True)] * 2
    attributes.setdefault("pads", pads)
    sizes = (filters, shape[1] // attributes.get("group", 1), *window)

    def build(g: Graph) -> str:
        if not dtype:
            return g.Conv(g.input(shape), g.weights(*sizes), g.weights(filters), **attributes)
        x = g.quantised_input(shape, dtype)
        return g.quantise(g.Conv(x, g.quantised_weights(*sizes), **attributes), dtype)

    kind = f"Q/DQ {np.dtype(dtype).name}" if dtype else ""
    words = ["Conv", spell(window), note, spell(shape), f"to {filters}", kind]
    return Row(" ".join(filter(None, words)), build)


def _transposed(shape: Shape, filters: int, window: Shape, stride: int, group: int = 1) -> Row:
    pads = [(size - stride) // 2 for size in window] * 2
    return Row(
        f"ConvTranspose {spell(window)} stride {stride} {spell(shape)} to {filters}"
        + (f" in {group} groups" if group > 1 else ""),
        lambda g: g.ConvTranspose(
            g.input(shape),
            g.weights(shape[1], filters // group, *window),
            g.weights(filters),
            strides=[stride] * len(window),
            pads=pads,
            group=group,
        ),
    )


def _dense(rows: int, depth: int, columns: int, kind: str) -> Row:
    def build(g: Graph) -> str:
        if kind in ("float32", "float16"):
            return g.MatMul(g.input((rows, depth), kind), g.weights(depth, columns, dtype=kind))
        if kind != "dynamic":
            x = g.quantised_input((rows, depth), kind)
            return g.quantise(g.MatMul(x, g.quantised_weights(depth, columns)), kind)
        x, scale, zero = g.node("DynamicQuantizeLinear", g.input((rows, depth)), outputs=3)
        sums = g.MatMulInteger(x, g.weights(depth, columns, dtype="i1"), zero, np.int8(0))
        return g.Mul(g.Cast(sums, to=1), g.Mul(scale, 1e-3))

    return Row(f"MatMul {rows}x{depth}x{columns} {kind}", build)


def _einsum(equation: str, *shapes: Shape) -> Row:
    return Row(
        f"Einsum {equation} {spell(shapes[0])}",
        lambda g: g.Einsum(*map(g.input, shapes), equation=equation),
    )


def _recurrent(kind: str, gates: int, shape: Shape, hidden: int, directions: int = 1) -> Row:
    direction = "forward" if directions == 1 else "bidirectional"
    return Row(
        f"{kind} {direction} {spell(shape)} to {hidden}",
        lambda g: g.node(
            kind,
            g.input(shape),
            g.weights(directions, gates * hidden, shape[2]),
            g.weights(directions, gates * hidden, hidden),
            g.weights(directions, 2 * gates * hidden),
            hidden_size=hidden,
            direction=direction,
        ),
    )


def _integer_convolution(shape: Shape, filters: int, size: int) -> Row:
    return Row(
        f"ConvInteger {size}x{size} {spell(shape)} to {filters}",
        lambda g: g.ConvInteger(
            g.bytes(shape),
            g.weights(filters, shape[1], size, size, dtype="i1"),
            g.bytes(()),
            pads=[size // 2] * 4,
        ),
    )


def _attention(g: Graph, heads: int, tokens: int, size: int) -> str:
    query, key, value = (g.input((heads, tokens, size)) for _ in range(3))
    scores = g.Mul(g.MatMul(query, g.Transpose(key, perm=[0, 2, 1])), size**-0.5)
    return g.MatMul(g.Softmax(scores), value)


def rows() -> Iterator[Row]:
    for dtype in ("", "u1"):
        yield _convolution((1, 3, 224, 224), 32, (3, 3), "stride 2", dtype, strides=[2, 2])
        yield _convolution((1, 64, 56, 56), 64, (3, 3), "", dtype)
        yield _convolution((1, 256, 14, 14), 1024, (1, 1), "", dtype)
        yield _convolution((1, 144, 56, 56), 144, (3, 3), "depthwise", dtype, group=144)
        yield _convolution((1, 128, 28, 28), 128, (3, 3), "32 groups", dtype, group=32)
        yield _convolution((1, 32, 128, 128), 1, (3, 3), "", dtype)
        yield _convolution((1, 16, 16, 32, 32), 16, (3, 3, 3), "", dtype)
    yield _convolution((1, 64, 28, 28), 64, (3, 3), "", "i2")
    yield _convolution((1, 96, 56, 56), 96, (7, 7), "depthwise", group=96)
    yield _convolution((1, 64, 128, 128), 3, (3, 3))
    yield _convolution((1, 3, 224, 224), 768, (16, 16), "patches", strides=[16, 16], pads=[0] * 4)
    yield _convolution((1, 960, 24, 24), 256, (3, 3), "dilation 24", dilations=[24, 24])
    yield _convolution((1, 256, 33, 33), 256, (3, 3), "dilation 6", dilations=[6, 6])
    yield _convolution((1, 128, 2048), 128, (7,), "dilation 3", dilations=[3])
    yield _convolution((1, 1, 16000), 512, (10,), "stride 5", strides=[5])
    yield _convolution((1, 32, 16384), 1, (7,))
    yield _convolution((1, 256, 500), 256, (31,), "depthwise", group=256)
    yield _convolution((1, 54, 8, 28, 28), 54, (3, 3, 3), "depthwise", group=54)
    yield _integer_convolution((1, 64, 56, 56), 64, 3)
    yield _transposed((1, 128, 256), 64, (16,), 8)
    yield _transposed((1, 128, 28, 28), 64, (2, 2), 2)
    yield _transposed((1, 64, 32, 32), 32, (4, 4), 2)
    yield _transposed((1, 64, 32, 32), 64, (4, 4), 2, group=64)
    yield _transposed((1, 32, 8, 16, 16), 16, (2, 2, 2), 2)
    for kind in ("float32", "float16", "uint8", "int16", "dynamic"):
        yield _dense(128, 768, 768, kind)
        yield _dense(1, 1024, 1000, kind)
    yield _dense(4096, 256, 1, "float32")
    yield _dense(4096, 64, 4, "float32")
    yield Row(
        "MatMul of activations 12x128x64x128",
        lambda g: g.MatMul(g.input((12, 128, 64)), g.input((12, 64, 128))),
    )
    yield Row(
        "MatMul of activations 12x128x64x128 Q/DQ",
        lambda g: g.quantise(
            g.MatMul(g.quantised_input((12, 128, 64)), g.quantised_input((12, 64, 128))), limit=40
        ),
    )
    yield Row("attention 12x197x64", lambda g: _attention(g, 12, 197, 64))
    yield Row("attention 6x1024x64", lambda g: _attention(g, 6, 1024, 64))
    yield _einsum("bhid,bhjd->bhij", (1, 12, 128, 64), (1, 12, 128, 64))
    yield _einsum("bqc,bchw->bqhw", (1, 100, 128), (1, 128, 48, 48))
    yield _recurrent("LSTM", 4, (100, 1, 128), 256)
    yield _recurrent("LSTM", 4, (50, 8, 256), 128, directions=2)
    yield _recurrent("GRU", 3, (200, 1, 64), 128)
    yield Row(
        "STFT 512 by 128, 1x16000",
        lambda g: g.STFT(g.input((1, 16000, 1)), 128, np.hanning(512).astype("f4")),
    )
    yield Row("DFT 64x1024", lambda g: g.DFT(g.input((64, 1024, 1))))
