"""What the quantizer needs of a model's format, and what it hands back to be written."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from ..precision.graph import Graph, Op
from ..tensors.files import Array
from .calibration import InputSpec, Sample


@dataclass(frozen=True)
class Window:
    """How a convolution moves over its input. Each list has an entry for each spatial axis."""

    strides: list[int]
    dilations: list[int]
    pads: list[tuple[int, int]]
    groups: int


@dataclass(frozen=True)
class Weights:
    values: Array
    axis: int | None
    """That of the output channels, along which the scale may change."""
    bias: Array | None = None
    """Set if it is constant, with one value for each output channel."""
    window: Window | None = None
    """Set for a convolution, unless it is transposed."""


@dataclass(frozen=True, eq=False)
class IntegerWeights:
    values: Array
    scales: Array
    axis: int | None
    bias: Array | None
    """Takes the place of the layer's own, if set."""

    def as_columns(self) -> tuple[Array, Array]:
        """A dense layer's matrix with a column for each output, and the sum of each column."""
        matrix = self.values if self.axis else self.values.T
        return matrix, matrix.sum(0, dtype=np.int32).astype(np.float32)


@dataclass(frozen=True)
class Scale:
    step: float
    zero_point: int
    dtype: np.dtype[Any]


@dataclass(frozen=True, eq=False)
class Operand:
    """How readers round a tensor. Those that round it alike have the same object."""

    scale: Scale | None
    """None if each row gets its own as the model runs."""
    factors: Array | None = None
    """What the tensor is multiplied by first."""


@dataclass
class Recipe:
    """Every rounding of a quantised model. An empty recipe gives the float model."""

    results: dict[str, Scale] = field(default_factory=dict)
    operands: dict[tuple[Op, str], Operand] = field(default_factory=dict)
    weights: dict[Op, IntegerWeights] = field(default_factory=dict)

    def is_per_token(self, op: Op) -> bool:
        operands = (self.operands.get((op, tensor)) for tensor in op.inputs)
        return any(operand and operand.scale is None for operand in operands)


State = list[Array]
Watch = Callable[[str, Array], None]
"""Is shown a tensor's name and value, which it must copy to keep."""
Runner = Callable[[Sample, State, Watch | None], tuple[list[Array], State]]
"""Runs a model once, and gives its outputs and its next state."""


class Network(Protocol):
    """A float model, with its constants and batch norms folded."""

    graph: Graph
    scopes: set[str]
    """All that an override may name."""
    inputs: list[InputSpec]
    """Those that are not state."""
    output_names: list[str]
    has_state: bool
    advice: str
    """What to try if no layer can be quantised."""

    def weights(self, op: Op) -> Weights | None: ...

    def initial_state(self, sample: Sample) -> State: ...

    def runner(self, recipe: Recipe, watched: Collection[str] = ()) -> Runner:
        """Computes what the written model would, but is quick to make."""

    def write(self, recipe: Recipe, example: Sample) -> Any:
        """The quantised model, in the format of the float one."""
