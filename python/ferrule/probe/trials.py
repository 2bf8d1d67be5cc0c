"""Builds a probe or a model for the device, runs it, and compares it with what it should give."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..c7x.dload import DLOAD, HOST
from ..driver.compiler import compile
from ..errors import Error, RunError
from ..folder.artifact import Artifact
from ..runtime.board import BoardMachine
from ..runtime.standalone import open_machine
from ..tensors.files import Array
from .networks import Network
from .points import Point

REPORT_FORMAT = 1
_PROFILE_ROW = re.compile(r"^\[ *(\d+)\] .* (\d+) cycles$", re.MULTILINE)
_LAYER_FACTS = ("name", "kernel", "least_cycles", "vector_ops", "scalar_elements", "ddr_bytes")


@dataclass
class Run:
    outputs: list[Array]
    cycles: int | None = None
    """Only a board counts them."""
    layer_cycles: dict[int, int] = field(default_factory=dict)


def target_avoiding(points: Collection[str], *attributes: str) -> str:
    avoid = [f"-avoid={','.join(points)}"] * bool(points)
    return " ".join(["c_static -mcpu=c7x -mmalib=1", *avoid, *attributes])


def run(artifact: Artifact, inputs: Sequence[Array]) -> Run:
    with open_machine(artifact) as machine:
        outputs = machine.run(inputs)
    if not isinstance(machine, BoardMachine):
        return Run(outputs)
    rows = _PROFILE_ROW.findall(machine.last_log)
    return Run(outputs, machine.last_cycles, {int(index): int(count) for index, count in rows})


class Trial:
    """A board is held to the emulator, and the emulator to the plain lowering of its layers."""

    def __init__(self, point: Point, dsp_mode: str) -> None:
        self.point, self._dsp_mode = point, dsp_mode
        self._model, self.inputs = point.build()
        target = target_avoiding(point.avoids)
        self.artifact = compile(self._model, target, dsp_mode=dsp_mode)
        step = None if dsp_mode == DLOAD else "lower-to-fixed-point"
        standard = compile(self._model, target, dsp_mode=HOST, reference_after=step)
        self.expected = run(standard, self.inputs).outputs

    def result(self) -> dict[str, Any]:
        """The point's entry in the report."""
        entry: dict[str, Any] = {"name": self.point.name, "claim": self.point.claim}
        try:
            actual = run(self.artifact, self.inputs)
            problem = self._difference(actual.outputs)
            if not problem and self.point.name == "l2" and actual.cycles:
                entry |= {"cycles_from_l2": actual.cycles, "cycles_from_ddr": self._from_ddr()}
                if entry["cycles_from_l2"] > (entry["cycles_from_ddr"] or 0):
                    problem = "the layer is faster from DDR"
        except RunError as error:
            problem = str(error).removeprefix(f"{self.artifact.path}: ")
        return entry | {"passed": not problem, "detail": problem}

    def _from_ddr(self) -> int | None:
        target = target_avoiding((*self.point.avoids, "l2"))
        return run(compile(self._model, target, dsp_mode=self._dsp_mode), self.inputs).cycles

    def _difference(self, outputs: Sequence[Array]) -> str:
        pairs = zip(outputs, self.expected, strict=True)
        gaps = np.concatenate([(a.astype(np.float64) - e).ravel() for a, e in pairs])
        wrong = gaps[~(np.abs(gaps) <= self.point.slack)]
        if not wrong.size:
            return ""
        return (
            f"{wrong.size} of {gaps.size} elements differ, by {wrong.min():+g} to {wrong.max():+g}"
        )


def time_layers(
    name: str, model: Any, inputs: Sequence[Array] | None, dsp_mode: str, avoided: Collection[str]
) -> dict[str, Any]:
    """A model's entry in the report: each layer's cycles, beside its counts."""
    try:
        artifact = compile(model, target_avoiding(avoided, "-profile-layers=1"), dsp_mode=dsp_mode)
        if inputs is None:
            with open_machine(artifact) as machine:
                inputs = machine.interface.random_inputs(0)
        timed = run(artifact, inputs)
    except Error as error:
        return {"name": name, "error": str(error), "layers": []}
    layers = [
        {key: layer.get(key) for key in _LAYER_FACTS} | {"cycles": timed.layer_cycles.get(index)}
        for index, layer in enumerate(artifact.manifest["layers"])
    ]
    return {"name": name, "cycles": timed.cycles, "layers": layers}


def check_connection(dsp_mode: str) -> None:
    """Raises if even a plain copy does not run, since no point would then mean anything."""
    n = Network()
    model = n.model(n.node("Identity", n.input(n.integers([64], 127))))
    artifact = compile(model, target_avoiding(("vector-code", "l2")), dsp_mode=dsp_mode)
    if not np.array_equal(run(artifact, n.inputs).outputs[0], n.inputs[0]):
        raise RunError("the device does not even copy its input; try `c7x_compute doctor`")
