"""`interpolate` and `grid_sample`."""

import functools
from typing import Any

import numpy as np
import torch

from ..onnx_graph import Graph, Value, require, shape_of
from .table import translates


def _sizes(g: Graph, x: Value, output_size: Any, scale_factors: Any) -> list[Any]:
    if output_size is not None:
        return list(output_size)
    sizes = []
    for axis, (traced, factor) in enumerate(
        zip(shape_of(g.result)[2:], scale_factors, strict=True), 2
    ):
        require(isinstance(factor, int | float), "its scale factors must be fixed")
        times, by = float(factor).as_integer_ratio()
        require(
            isinstance(traced, int) or by <= 1024,
            f"the scale factor {factor} rounds irregularly on a size that varies; give size=",
        )
        sizes.append(traced if isinstance(traced, int) else x.size(axis) * times // by)
    return sizes


def _nearest(offset: float, g: Graph, x: Value, output_size: Any, scale_factors: Any) -> Any:
    """PyTorch finds each source in f32. Where that rounds, its own steps are followed."""
    result, repeats = x, [1] * x.rank
    for axis, size in enumerate(_sizes(g, x, output_size, scale_factors), 2):
        factor = scale_factors and scale_factors[axis - 2]
        before, after = x.shape[axis], shape_of(g.result)[axis]
        ratio = after / before
        if factor in (1, 2, 4, 8, 16) or (not factor and ratio in (1, 2, 4, 8, 16)):
            repeats[axis] = int(factor or ratio)
            continue
        if isinstance(before, int) and isinstance(size, int):
            ramp = torch.arange(before, dtype=torch.float32).reshape(1, 1, -1)
            mode = "nearest-exact" if offset else "nearest"
            how = {"scale_factor": factor} if factor else {"size": size}
            table = torch.nn.functional.interpolate(ramp, mode=mode, **how).long().numpy().ravel()
            if size % before == 0 and np.array_equal(table, np.arange(size) // (size // before)):
                repeats[axis] = size // before
                continue
            sources = g.constant(table)
        else:
            f32 = torch.float32
            step = 1 / factor if factor else g.operand(x.size(axis), f32) / g.operand(size, f32)
            found = g.Floor((g.arange(size).to(f32) + offset) * step).to(torch.int64)
            sources = g.Min(found, x.size(axis) - 1)
        result = g.Gather(result, sources, axis=axis)
    if max(repeats) == 1:
        return result
    scales = g.constant(repeats, torch.float32)
    return g.Resize(
        result, None, scales, nearest_mode="floor", coordinate_transformation_mode="asymmetric"
    )


def _interpolate(
    attributes: dict[str, Any],
    g: Graph,
    x: Value,
    output_size: Any,
    align_corners: bool,
    scale_factors: Any,
) -> Any:
    require(x.dtype.is_floating_point, "it interpolates only floats")
    require(not (align_corners and "antialias" in attributes), "antialias with align_corners")
    transform = "align_corners" if align_corners else "half_pixel"
    resize = functools.partial(g.Resize, coordinate_transformation_mode=transform, **attributes)
    if scale_factors is None or align_corners:
        return resize(x, None, None, x.sizes()[:2] + _sizes(g, x, output_size, scale_factors))
    scales = [1.0, 1.0]
    for before, after, factor in zip(
        x.shape[2:], shape_of(g.result)[2:], scale_factors, strict=True
    ):
        require(isinstance(factor, int | float), "its scale factors must be fixed")
        scale = np.float32(1 if before == after and attributes == _LINEAR else factor)
        if isinstance(before, int) and (size := int(scale * np.float32(before))) != after:
            # ONNX finds the size in f32, and PyTorch in f64.
            scale = np.nextafter(scale, np.float32(np.inf if size < after else 0))
            require(int(scale * np.float32(before)) == after, "its scale factor rounds; give size=")
        scales.append(float(scale))
    return resize(x, None, g.constant(scales, torch.float32))


_LINEAR = {"mode": "linear"}
_ANTIALIAS = {"antialias": 1, "exclude_outside": 1}
for _count in (1, 2, 3):
    translates(f"upsample_nearest{_count}d.vec")(functools.partial(_nearest, 0.0))
    translates(f"_upsample_nearest_exact{_count}d.vec")(functools.partial(_nearest, 0.5))
for _names, _attributes in (
    ("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec", _LINEAR),
    ("upsample_bicubic2d.vec", {"mode": "cubic"}),
    ("_upsample_bilinear2d_aa.vec", _LINEAR | _ANTIALIAS),
    ("_upsample_bicubic2d_aa.vec", {"mode": "cubic", "cubic_coeff_a": -0.5} | _ANTIALIAS),
):
    translates(_names)(functools.partial(_interpolate, _attributes))


@translates("grid_sampler_2d grid_sampler_3d")
def _grid_sample(
    g: Graph, x: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Any:
    return g.GridSample(
        x,
        grid,
        mode=("linear", "nearest", "cubic")[interpolation_mode],
        padding_mode=("zeros", "border", "reflection")[padding_mode],
        align_corners=int(align_corners),
    )
