"""Finds the weight matrices whose damage no sample would show, by damaging them in the source.

A layer may lie behind a gate that never opens, such as a Relu or a Where, or add too little to an
output to be noticed. The samples then pass whatever the compiler made of its weights.
"""

import enum
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from ..errors import RunError
from ..host.environment import log
from ..tensors.element_types import is_float
from ..tensors.files import Array
from .comparison import LAYER_LIMIT, MODEL_LIMIT, Limit
from .cutting import with_constants_as_inputs
from .scales import own_scale
from .silence import is_weight
from .standard import Standard
from .verdicts import Finding, Outcome
from .wiring import Influence, Wiring, operators_named

_MULTIPLYING = operators_named("""
    Conv ConvInteger ConvTranspose Einsum Gemm GRU LSTM MatMul MatMulInteger QLinearConv
    QLinearMatMul RNN
""")
_FACTORS = {"GRU": 3, "LSTM": 3, "RNN": 3, "QLinearConv": 4, "QLinearMatMul": 4}
"""How many of the first operands may be factors, where that is not two."""
_CARRYING = operators_named("Cast DequantizeLinear Identity QuantizeLinear Reshape Transpose")
_MARGIN = 4
"""Damage shows if it moves a result by this many times its limit."""
_MOST_WORK = 2e10
_MOST_NAMES = 3


class Effect(enum.IntEnum):
    NONE = 0
    FAINT = 1
    CLEAR = 2


class Sensitivity:
    """`unseen` holds the matrices that no sample has shown clearly, with their greatest effect.

    It is empty where measuring would take more than `_MOST_WORK` multiplications.
    """

    def __init__(self, standard: Standard, work_of_a_run: float) -> None:
        self._standard, self._work = standard, work_of_a_run
        self._matrices = _matrices_of(standard)
        if len(self._matrices) * work_of_a_run > _MOST_WORK:
            self._matrices = {}
        self.unseen = dict.fromkeys(self._matrices, Effect.NONE)
        self.work_done = 0.0
        self._feeds: list[Sequence[Array]] = []
        self._runs: dict[tuple[str, ...], _DamagedRuns] = {}

    def add(self, feeds: Sequence[Sequence[Array]]) -> None:
        """Counts samples that will be judged."""
        self._feeds += feeds
        self.unseen = self._left_unseen(feeds, self._standard.output_names, MODEL_LIMIT)

    def shows(self, feed: Sequence[Array], names: Sequence[str]) -> list[str]:
        """Those of these matrices whose damage would clearly move an output on `feed`."""
        effects = self._effects(feed, names, self._standard.output_names, MODEL_LIMIT)
        return [name for name in names if effects[name] == Effect.CLEAR]

    def findings(self, layers: Sequence[str], is_drawn: bool) -> list[Finding]:
        """`layers` are the inner tensors that were judged besides the outputs."""
        unseen = self._left_unseen(self._feeds, layers, LAYER_LIMIT) if layers else self.unseen
        findings = []
        for effect, change in (Effect.NONE, "nothing"), (Effect.FAINT, "too little"):
            names = [f"'{name}'" for name in unseen if unseen[name] == effect]
            if rest := names[_MOST_NAMES:]:
                names[_MOST_NAMES:] = [f"{len(rest)} more"]
            is_gap = len(unseen) == len(self._matrices) or (is_drawn and effect == Effect.NONE)
            detail = (
                f"damage to the weights {', '.join(names)} would change {change} that is judged"
            )
            outcome = Outcome.INCONCLUSIVE if is_gap else Outcome.PASS
            findings += [Finding(outcome, detail)] * bool(names)
        return findings

    def _left_unseen(
        self, feeds: Sequence[Sequence[Array]], watched: Sequence[str], limit: Limit
    ) -> dict[str, Effect]:
        unseen, allowed = dict(self.unseen), self.work_done + _MOST_WORK
        for feed in feeds:
            if self.work_done > allowed:
                return {}
            for name, effect in self._effects(feed, [*unseen], watched, limit).items():
                unseen[name] = max(unseen[name], effect)
            unseen = {name: effect for name, effect in unseen.items() if effect != Effect.CLEAR}
        return unseen

    def _effects(
        self, feed: Sequence[Array], names: Sequence[str], watched: Sequence[str], limit: Limit
    ) -> dict[str, Effect]:
        if not names:
            return {}
        self.work_done += self._work * (1 + len(names))
        try:
            if (key := tuple(watched)) not in self._runs:
                self._runs[key] = _DamagedRuns(self._standard, self._matrices, watched)
            run = self._runs[key]
            whole = run(feed)
            return {name: _effect(whole, run(feed, name), limit) for name in names}
        except RunError as error:
            # Damage that stops the run would not go unnoticed.
            log.debug("%s", error)
            return dict.fromkeys(names, Effect.CLEAR)


class _DamagedRuns:
    """Runs the source with every other weight of one matrix zeroed.

    Zeroing them all would often make a divisor zero, and a norm would undo a change of scale.
    """

    def __init__(
        self, standard: Standard, matrices: dict[str, Array], watched: Sequence[str]
    ) -> None:
        assert standard.model is not None
        self._matrices = matrices
        self._run = with_constants_as_inputs(standard.model, matrices, watched)

    def __call__(self, feed: Sequence[Array], damaged: str = "") -> list[Array]:
        weights = dict(self._matrices)
        if damaged:
            copy = weights[damaged] = weights[damaged].copy()
            copy.flat[np.flatnonzero(copy)[::2]] = 0
        return self._run([*feed, *weights.values()])


def _effect(whole: Sequence[Array], damaged: Sequence[Array], limit: Limit) -> Effect:
    effect = Effect.NONE
    for before, after in zip(whole, damaged, strict=True):
        if before.shape != after.shape:
            return Effect.CLEAR
        old, new = (np.nan_to_num(array.astype(np.float64)) for array in (before, after))
        if np.array_equal(old, new):
            continue
        with np.errstate(all="ignore"):
            least = _MARGIN * limit.tolerance * own_scale(old, limit.quantile)
            if not is_float(before.dtype) or np.any(np.abs(new - old) > least):
                return Effect.CLEAR
        effect = Effect.FAINT
    return effect


def _matrices_of(standard: Standard) -> dict[str, Array]:
    """The constants that the top-level graph multiplies the inputs' values by, on the way to an
    output. `Reach` watches the bodies of branches and loops.
    """
    if standard.model is None or standard.name == "onnx.reference":
        return {}
    graph = standard.model.graph
    wiring, varying = Wiring(graph), Influence(graph).of_values(standard.input_names)
    stored: dict[str, onnx.TensorProto] = {tensor.name: tensor for tensor in graph.initializer}
    stored |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    matrices = {}
    for node in wiring.upstream(standard.output_names, skipping=("Shape", "Size")):
        if node.op_type not in _MULTIPLYING or varying.isdisjoint(node.input):
            continue
        for name in node.input[: _FACTORS.get(node.op_type, 2)]:
            while name in wiring.producers and wiring.producers[name].op_type in _CARRYING:
                name = wiring.producers[name].input[0]
            if name in stored and len(stored[name].dims) > 1 and is_weight(stored[name].dims):
                matrices[name] = numpy_helper.to_array(stored[name])
    return {name: array for name, array in matrices.items() if array.any()}
