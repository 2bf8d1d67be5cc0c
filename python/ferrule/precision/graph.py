"""A model as a quantizer sees it: operations with roles, joined by named f32 tensors."""

import enum
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field


class Precision(enum.StrEnum):
    INT8 = "int8"
    INT16 = "int16"
    PER_TOKEN = "int8-per-token"
    """For a dense layer: each row of the input gets its own scale, as the model runs."""
    FLOAT = "float"


STATIC = (Precision.INT8, Precision.INT16)
"""The precisions whose scales calibration fixes, narrowest first."""


class Role(enum.Enum):
    DENSE = enum.auto()
    """The product of rows with a constant matrix."""
    CONVOLUTION = enum.auto()
    PRODUCT = enum.auto()
    """Any other matrix product, such as the two of an attention."""
    ELEMENTWISE = enum.auto()
    CLAMP = enum.auto()
    AVERAGE = enum.auto()
    MOVEMENT = enum.auto()
    """Its result lies within its operands' range, so all can share one scale and zero point."""
    OUTPUT = enum.auto()
    """Stands for the caller, who reads one output."""
    UNBOUNDED = enum.auto()
    """Elementwise, but a quotient, a power or the like, which no range can be trusted to hold."""
    NORM = enum.auto()
    SOFTMAX = enum.auto()
    RANKING = enum.auto()
    FLOAT_ONLY = enum.auto()
    """Known to have no integer form."""
    OTHER = enum.auto()


WEIGHTED = frozenset({Role.DENSE, Role.CONVOLUTION, Role.PRODUCT})
POINTWISE = frozenset({Role.ELEMENTWISE, Role.CLAMP})
LIGHT = POINTWISE | {Role.AVERAGE, Role.MOVEMENT}
NEVER_INTEGER = frozenset({Role.NORM, Role.RANKING, Role.FLOAT_ONLY})


class Trait(enum.Enum):
    MAY_MASK = enum.auto()
    """A sum of two tensors, or a selection."""
    ROOT = enum.auto()
    """A square root or its reciprocal."""
    SUM = enum.auto()
    """A sum or a mean along some axes."""
    DEPTHWISE = enum.auto()
    PINNED = enum.auto()
    """It touches memory that is written in place, so it must read no quantised copy."""


@dataclass(eq=False)
class Op:
    name: str
    """Unique, and what an override calls this operation."""
    kind: str
    """The operator, as the model's format calls it."""
    role: Role
    inputs: list[str]
    """Each once. Weights, biases and the constant terms of arithmetic are not among them."""
    outputs: list[str]
    scopes: Sequence[str] = ()
    """The keys by which an override reaches the operation, the most specific first."""
    traits: frozenset[Trait] = field(default_factory=frozenset)


Plan = dict[Op, Precision]
"""An operation that is absent has no precision of its own, and reads what its producers write."""


class Graph:
    def __init__(self, ops: Sequence[Op], outputs: Iterable[tuple[str, str]]) -> None:
        """`ops` are in an order that they can run in. `outputs` pairs a name with its tensor."""
        self.ops = [*ops]
        self.ops += [Op(name, "output", Role.OUTPUT, [x], [], (name, "")) for name, x in outputs]
        self.producer = {tensor: op for op in ops for tensor in op.outputs}
        self.readers: dict[str, list[Op]] = defaultdict(list)
        for op in self.ops:
            for tensor in op.inputs:
                self.readers[tensor].append(op)

    def before(self, op: Op) -> list[Op]:
        return [self.producer[tensor] for tensor in op.inputs if tensor in self.producer]

    def after(self, op: Op) -> list[Op]:
        return [reader for tensor in op.outputs for reader in self.readers[tensor]]

    def only_reader(self, op: Op) -> Op | None:
        readers = self.after(op)
        return readers[0] if len(readers) == len(op.outputs) == 1 else None

    def clamped_layer(self, op: Op) -> Op | None:
        """The convolution or product whose layer `op` ends, if `op` is such a clamp."""
        if op.role is not Role.CLAMP or len(op.inputs) != 1:
            return None
        layers = (x for x in self.before(op) if x.role in WEIGHTED and self.only_reader(x) is op)
        return next(layers, None)


def reached(
    starts: Iterable[Op], neighbours: Callable[[Op], list[Op]], passes: Callable[[Op], bool]
) -> set[Op]:
    """The starts, and the neighbours of each operation found for which `passes` holds."""
    found: set[Op] = set()
    pending = list(starts)
    while pending:
        op = pending.pop()
        if op not in found:
            found.add(op)
            if passes(op):
                pending += neighbours(op)
    return found
