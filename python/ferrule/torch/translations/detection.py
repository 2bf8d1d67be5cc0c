"""torchvision's operators."""

from typing import Any

import torch

from ..onnx_graph import Graph, Value
from .movement import END
from .table import translates


@translates("torchvision::nms")
def _nms(g: Graph, dets: Value, scores: Value, iou_threshold: float) -> Any:
    boxes, scores = (
        g.Unsqueeze(dets.to(torch.float32), [0]),
        g.Unsqueeze(scores.to(torch.float32), [0, 1]),
    )
    kept = g.NonMaxSuppression(boxes, scores, [END], g.constant([iou_threshold], torch.float32))
    return g.Gather(kept, 2, axis=1)


@translates("torchvision::roi_align")
def _roi_align(
    g: Graph,
    x: Value,
    rois: Value,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Any:
    return g.RoiAlign(
        x,
        g.Slice(rois, [1], [5], [1]),
        g.Gather(rois, g.constant(0), axis=1).to(torch.int64),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=pooled_height,
        output_width=pooled_width,
        sampling_ratio=max(sampling_ratio, 0),
        spatial_scale=float(spatial_scale),
    )


@translates("torchvision::roi_pool")
def _roi_pool(
    g: Graph, x: Value, rois: Value, spatial_scale: float, pooled_height: int, pooled_width: int
) -> Any:
    shape = [pooled_height, pooled_width]
    return [g.MaxRoiPool(x, rois, pooled_shape=shape, spatial_scale=float(spatial_scale))]


@translates("torchvision::deform_conv2d")
def _deform_conv(
    g: Graph,
    x: Value,
    weight: Value,
    offset: Value,
    mask: Value,
    bias: Value,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> Any:
    return g.DeformConv(
        *(x, weight, offset, bias, mask if use_mask else None),
        strides=[stride_h, stride_w],
        pads=[pad_h, pad_w] * 2,
        dilations=[dilation_h, dilation_w],
        group=groups,
        offset_group=offset_groups,
    )
