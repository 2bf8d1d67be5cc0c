"""The product of a mixture of experts, in which each run of rows has its own matrix."""

from typing import Any

import torch

from ..onnx_graph import Graph, Value, require
from .table import translates


@translates("_grouped_mm transformers::grouped_mm_fallback")
def _grouped_product(
    g: Graph, x: Value, offs: Value | None, mat2: Any = None, weight: Any = None
) -> Any:
    """`offs` has the end of each group's rows. A group with no rows never reads its matrix."""
    stack = weight if mat2 is None else mat2
    if offs is None:
        return g.MatMul(x, stack)
    require(x.rank == 2 and stack.rank == 3, "only the rows of the first factor can be grouped")
    require(isinstance(stack.shape[0], int), "the number of groups must be fixed")
    count, ends = x.size(0), offs.to(torch.int64)
    every_row, start = g.arange(count), g.constant([0])
    result = g.fill([count, stack.size(2)], 0, x.dtype)
    for group in range(stack.shape[0]):
        end = g.Slice(ends, [group], [group + 1])
        rows = g.Slice(every_row, start, end)
        product = g.MatMul(g.Gather(x, rows), g.Gather(stack, g.constant(group)))
        result, start = g.ScatterND(result, g.unsqueeze(rows, [1]), product), end
    return result
