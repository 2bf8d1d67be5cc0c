"""What a quantisation did, and what it lost."""

import shlex
from dataclasses import dataclass, field

from .. import _native
from ..units import plural
from .loss import LARGE_LOSS, OutputLoss

_TOO_FEW = "the ranges and the loss are from the same {}, so other inputs may lose far more"


@dataclass(frozen=True)
class LayerLoss:
    name: str
    """What an override calls the layer."""
    operator: str
    precision: str
    loss: float
    """That of the outputs, when nothing but this layer is quantised."""


@dataclass(frozen=True)
class Report:
    precisions: dict[str, int]
    """How many convolutions and matrix products have each precision."""
    outputs: list[OutputLoss] = field(default_factory=list)
    """Empty if there were no samples."""
    samples: int = 0
    held_out: int = 0
    """How many of the samples the losses are from. With 0 they are from calibration's own."""
    layers: list[LayerLoss] = field(default_factory=list)
    """Those that lose most, worst first."""
    repaired: list[str] = field(default_factory=list)
    """Those that stay in float because each was measured to cause much of the loss."""
    overrides: dict[str, str] | None = None
    """After a search, what gives the same model with no search."""
    why_unchanged: str | None = None
    """Set if no layer is quantised."""
    next_step: str = ""
    """What to try if a loss is large."""

    def __str__(self) -> str:
        counts = ", ".join(f"{count} in {name}" for name, count in self.precisions.items())
        lines = [f"Convolutions and matrix products: {counts or 'none'}"]
        lines += [
            f"  {_printable(name)} lost too much, and stays in float" for name in self.repaired
        ]
        if not self.outputs:
            return "\n".join([*lines, "The loss was not measured, which needs --calibration."])
        lines.append("")
        source = f"{self.held_out} of the {self.samples} samples, held out"
        if self.held_out == self.samples:
            source = f"the {plural(self.samples, 'sample')}, each held out"
        elif not self.held_out:
            source = f"the {plural(self.samples, 'sample')}, too few to hold any out"
        lines.append(f"Loss from the float model (relative L2), on {source}:")
        rows = [[x.name, f"{x.loss:.2g}", f"{x.worst:.2g}"] for x in self.outputs]
        lines.append(_table([["output", "loss", "at worst"], *rows]))
        if self.layers:
            lines += ["", "Layers that lose most, each with the rest in float:"]
            rows = [[x.name, x.operator, x.precision, f"{x.loss:.2g}"] for x in self.layers]
            lines.append(_table([["layer", "operator", "precision", "loss"], *rows]))
        if self.overrides == {}:
            lines += ["", "The defaults are within the bound, and need no overrides."]
        elif self.overrides:
            flags = (override_flag(name, value) for name, value in self.overrides.items())
            lines += ["", "To get this model with no search, replace --max-loss with:"]
            lines.append(" \\\n".join(f"  {flag}" for flag in flags))
        return "\n".join(lines)

    @property
    def warning(self) -> str | None:
        """Names the worst output and the next step, if a loss is large or is not known."""
        if self.why_unchanged:
            return f"no layer was quantised: {self.why_unchanged}"
        large = [output for output in self.outputs if output.is_large]
        if not large or self.overrides is not None:
            is_unproven = self.samples and not self.held_out
            return _TOO_FEW.format(plural(self.samples, "sample")) if is_unproven else None
        worst = max(large, key=lambda output: output.loss)
        name = _printable(worst.name)
        if worst.loss <= LARGE_LOSS < worst.harmed_share:
            return (
                f"output '{name}' loses over {LARGE_LOSS} of its norm on {worst.harmed_share:.0%} "
                f"of the samples, and up to {worst.worst:.2g}; {self.next_step}"
            )
        if worst.loss <= LARGE_LOSS:
            return (
                f"output '{name}' is off by over half in {worst.lost_share:.0%} of its rows or "
                "channels, which are small beside the rest; if they matter, give the last layer "
                "more bits with --override NAME=int16"
            )
        return f"output '{name}' loses {worst.loss:.2g} of its norm; {self.next_step}"


def _printable(text: str) -> str:
    return _native.printable(text.encode(errors="backslashreplace"))


def _table(rows: list[list[str]]) -> str:
    return _native.format_table([list(map(_printable, row)) for row in rows], [], 2).rstrip("\n")


def override_flag(name: str, precision: str) -> str:
    separator = "=" if name.startswith("-") else " "
    return f"--override{separator}{shlex.quote(_printable(f'{name}={precision}'))}"
