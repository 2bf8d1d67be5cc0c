"""The domains of an MLIR module's inputs: the tables that they index, and their quantisers."""

import math

from ..editing.handles import Module, Operation, Value
from .domains import Domain

# What these give is their operand, moved, converted or clamped.
_UNCHANGING = frozenset(
    f"{dialect}.{name}"
    for dialect, names in {
        "arith": "extsi extui index_cast index_castui maxsi minsi minui select trunci",
        "tensor": "cast collapse_shape concat expand_shape extract extract_slice pad reshape",
        "linalg": "broadcast copy transpose",
    }.items()
    for name in names.split()
)


def ir_domains(module: Module) -> list[Domain]:
    entry = module["main"] if "main" in module else module.functions[0]
    return [_trace(value) for value in entry.arguments if value.type.shape is not None]


def _trace(argument: Value) -> Domain:
    domain = Domain(may_count_from_end=False)
    seen, pending = set(), [argument]
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        for op, place in value.uses:
            if op.name == "tensor.extract" and place:
                extent = (op.operands[0].type.shape or ())[place - 1] or 1
                domain.low, domain.high = 0, min(domain.high, extent - 1)
                domain.is_index = True
            elif op.name == "nn.quantize" and place == 0:
                domain.calibrated = domain.calibrated or _range_of(op)
            elif op.name == "linalg.generic":
                pending.append(op.body.arguments[place])
            elif op.name == "linalg.yield" and op.parent:
                pending += op.parent.results[place : place + 1]
            elif op.name in _UNCHANGING:
                pending += op.results
    # Hand-written IR need not clamp an index, so little but 0 and 1 is sure to be safe.
    if argument.type.element_type in ("i32", "i64") and math.isinf(domain.high):
        domain.low, domain.high = 0, 1
    return domain


def _range_of(quantise: Operation) -> tuple[float, float]:
    levels = 2 ** int(quantise.result.type.element_type.removeprefix("i"))
    least = 0 if "is_unsigned" in quantise.attributes else -levels // 2
    scale, zero = quantise.attributes["scales"][0], quantise.attributes["zero_points"][0]
    return (least - zero) * scale, (least + levels - 1 - zero) * scale
