"""Layers that move or resample elements."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bench.layers.graph import Graph, Row, Shape, quantised, single, spell

_IMAGE = (1, 64, 56, 56)
_TOKENS = (1, 128, 768)


def _gather(kind: str, data: Shape, indices: Shape, axis: int) -> Row:
    return Row(
        f"{kind} {spell(indices)} from {spell(data)} along {axis}",
        lambda g: g.node(kind, g.input(data), g.input(indices, "i8", 0, data[axis]), axis=axis),
    )


def _resize(shape: Shape, scale: float, mode: str, coordinates: str = "half_pixel") -> Row:
    scales = [1.0, 1.0] + [scale] * (len(shape) - 2)
    note = f"{mode} by {scale:g}"
    return single(
        "Resize",
        shape,
        "",
        scales,
        note=note,
        mode=mode,
        coordinate_transformation_mode=coordinates,
    )


def _regions(g: Graph) -> str:
    corners = g.random.uniform(0, 30, (50, 2))
    boxes = np.concatenate([corners, corners + g.random.uniform(4, 20, (50, 2))], 1).astype("f4")
    sizes = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
    return g.RoiAlign(g.input((1, 256, 50, 50)), g.feed(boxes), [0] * 50, **sizes)


def _scatter_rows(g: Graph) -> str:
    places = g.feed(g.random.permutation(4096)[:512, None])
    return g.ScatterND(g.input((4096, 64)), places, g.input((512, 64)))


def _scatter_sums(g: Graph) -> str:
    places = g.Expand(g.input((4000, 1), "i8", 0, 1000), [4000, 64])
    return g.ScatterElements(g.input((1000, 64)), places, g.input((4000, 64)), reduction="add")


def _copies() -> Iterator[Row]:
    for shape, order, dtype in [
        (_IMAGE, [0, 2, 3, 1], "f4"),
        ((1, 56, 56, 64), [0, 3, 1, 2], "f4"),
        ((1, 224, 224, 3), [0, 3, 1, 2], "f4"),
        ((1, 3, 224, 224), [0, 2, 3, 1], "f4"),
        ((1024, 1024), [1, 0], "f4"),
        ((1, 84, 8400), [0, 2, 1], "f4"),
        ((1, 128, 12, 64), [0, 2, 1, 3], "f4"),
        ((1, 128, 12, 64), [0, 2, 3, 1], "f4"),
        (_IMAGE, [0, 2, 3, 1], "u1"),
        ((1, 320, 320, 3), [0, 3, 1, 2], "u1"),
    ]:
        yield single("Transpose", shape, note=str(order), dtype=dtype, low=0, high=200, perm=order)
    for mode in ("constant", "reflect", "edge"):
        yield single("Pad", _IMAGE, [0, 0, 1, 1] * 2, note=mode, mode=mode)
    yield single("Pad", (1, 64, 8000), [0, 0, 3] * 2, note="reflect", mode="reflect")
    for shape, axis in [(_IMAGE, 1), ((1, 8400, 4), 2)]:
        yield Row(
            f"Concat of two {spell(shape)} along {axis}",
            lambda g, shape=shape, axis=axis: g.Concat(g.input(shape), g.input(shape), axis=axis),  # type: ignore[misc]
        )
    yield single("Split", (1, 128, 2304), axis=2, num_outputs=3, outputs=3)
    yield single("Slice", (1, 3, 320, 320), [0, 0], [320, 320], [2, 3], [2, 2], note="by 2")
    yield single("Slice", _TOKENS, [-1], [-9999], [2], [-1], note="reversed")
    yield single("DepthToSpace", _IMAGE, blocksize=2, mode="CRD")
    yield single("SpaceToDepth", _IMAGE, blocksize=2)
    yield single("Tile", (1, 64, 28, 28), [1, 1, 2, 2])
    yield single("Expand", (1, 64, 1, 1), _IMAGE)
    yield single("Trilu", (512, 512))


def _gathers() -> Iterator[Row]:
    yield _gather("Gather", (30522, 384), (1, 128), 0)
    yield _gather("Gather", (128, 768), (384,), 1)
    yield _gather("Gather", _IMAGE, (64,), 1)
    yield _gather("Gather", (65536,), (256, 256), 0)
    yield _gather("GatherElements", (12, 128, 256), (12, 128, 128), 2)
    yield _gather("GatherElements", (1, 8400, 80), (1, 300, 80), 1)
    yield Row(
        "GatherND 4096x2 from 64x64x32",
        lambda g: g.GatherND(g.input((64, 64, 32)), g.input((4096, 2), "i8", 0, 64)),
    )
    yield Row("ScatterND 512 rows of 4096x64", _scatter_rows)
    yield Row("ScatterElements, adding 4000x64", _scatter_sums)
    yield single("OneHot", (512,), 256, [0.0, 1.0], dtype="i8", low=0, high=256)
    yield single("NonZero", (256, 256), dtype="?")


def _resampling() -> Iterator[Row]:
    yield _resize((1, 128, 40, 40), 2, "nearest", "asymmetric")
    yield _resize((1, 64, 28, 28), 2, "linear")
    yield _resize((1, 21, 24, 24), 16, "linear", "align_corners")
    yield _resize((1, 3, 480, 640), 0.375, "linear")
    yield _resize((1, 3, 128, 128), 2, "cubic")
    yield _resize((1, 64, 500), 4, "linear")
    yield _resize((1, 16, 8, 16, 16), 2, "linear")
    for mode in ("nearest", "linear"):
        yield quantised("Resize", (1, 64, 28, 28), "", [1.0, 1.0, 2.0, 2.0], note=mode, mode=mode)
    for channels in (3, 32):
        yield Row(
            f"GridSample 1x{channels}x96x96",
            lambda g, channels=channels: g.GridSample(  # type: ignore[misc]
                g.input((1, channels, 96, 96)), g.input((1, 96, 96, 2), low=-1.05, high=1.05)
            ),
        )
    yield Row("RoiAlign 50 of 1x256x50x50", _regions)
    yield single("Col2Im", (1, 288, 1024), [34, 34], [3, 3])


def rows() -> Iterator[Row]:
    yield from _copies()
    yield from _gathers()
    yield from _resampling()
