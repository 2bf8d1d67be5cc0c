"""What a compile tells the user about its result."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from .. import _native
from ..c7x import dload
from ..folder.artifact import LIBRARY, Manifest
from ..folder.interface import Interface, format_shape
from ..units import format_bytes, format_count, plural
from .table import format_table

_SHOWN_PATTERNS = 5
_SHOWN_REASONS = 8
_SHOWN_NAMES = 3
_BOUNDARY_OPERATORS = ("QuantizeLinear", "DequantizeLinear")

Layer = dict[str, Any]


def summarise(manifest: Manifest, verbose: bool = False) -> str:
    layers = manifest["layers"]
    sections = {
        "target": [manifest["target"]],
        **_tensors(Interface(manifest)),
        **_memory(manifest),
        "layers": [_work(layers)],
        "fused": list(_fused(layers, verbose)) or ["nothing"],
        "declined": list(_declined(layers, verbose)),
    }
    if "dsp_mode" in manifest:
        sections["c7x"] = list(_c7x(manifest))
    elif LIBRARY not in manifest["files"]:
        compiler = _native.Target(manifest["target"]).cross_compiler
        sections["note"] = [f"no {LIBRARY}, code size or stack: {compiler} was not found"]
    rows = [
        (heading if index == 0 else "", line)
        for heading, lines in sections.items()
        for index, line in enumerate(lines)
    ]
    text = format_table(rows, indent=2)
    return f"{text}\n\n{_layer_table(layers)}" if verbose else text


def _tensors(interface: Interface) -> dict[str, list[str]]:
    return {
        heading: [
            f"{info.name}: {info.dtype} "
            + (format_shape(info.shape) if interface.unbounded else info.bounds)
            + (f", scale {info.scale:.6g}, zero point {info.zero_point}" if info.scale else "")
            for info in infos
        ]
        for heading, infos in (
            ("inputs", interface.inputs),
            ("outputs", interface.outputs),
            ("state", interface.states),
        )
    }


def _memory(manifest: Manifest) -> dict[str, list[str]]:
    memory = manifest["memory"]
    weights, arena = format_bytes(memory["weights_bytes"]), format_bytes(memory["arena_bytes"])
    if unbounded := sorted(Interface(manifest).unbounded):
        arena = f"{arena} or more: {', '.join(unbounded)} can be any size; --shape sets a bound"
    if "code_bytes" not in memory:
        return {"flash": [f"{weights} of weights, and the code"], "arena": [arena]}
    flash, code = format_bytes(memory["flash_bytes"]), format_bytes(memory["code_bytes"])
    stack = memory["stack_bytes"]
    return {
        "flash": [f"{flash}: {weights} of weights, {code} of code"],
        "arena": [arena],
        "stack": [
            f"unknown: {manifest['c_compiler']} does not report it"
            if stack is None
            else f"{format_bytes(stack)} at worst, besides the C library's"
        ],
    }


def _c7x(manifest: Manifest) -> Iterator[str]:
    layers = manifest["layers"]
    offloaded = [layer for layer in layers if layer["offloaded"]]
    share = sum(layer["macs"] for layer in offloaded) / max(sum(x["macs"] for x in layers), 1)
    l2 = format_bytes(manifest["memory"]["l2_bytes"])
    yield f"{plural(len(offloaded), 'layer')} and {share:.1%} of the MACs on the MMA, {l2} of L2"
    if unconfirmed := sum(bool(layer["unconfirmed"]) for layer in offloaded):
        yield f"unconfirmed points of TI's interface in {unconfirmed}: the manifest lists them"
    if manifest["dsp_mode"] == dload.HOST:
        yield f"{LIBRARY} is an emulation: its code size, stack and times are this machine's"
    elif LIBRARY not in manifest["files"]:
        yield f"no {LIBRARY}: set {dload.VARIABLE}, and run 'sh {dload.SCRIPT}' in the folder"


def _work(layers: list[Layer]) -> str:
    dtypes = Counter(layer["dtype"] for layer in layers)
    kinds = ", ".join(f"{count} {dtype}" for dtype, count in dtypes.most_common())
    macs = format_count(sum(layer["macs"] for layer in layers))
    return (
        f"{len(layers)} ({kinds}), {macs}{'' if macs[-1].isalpha() else ' '}MACs" if layers else "0"
    )


def _pattern(layer: Layer) -> str:
    """A layer's operators, with its quantise and dequantise nodes named once, at the end."""
    operators = [name for name in layer["operators"] if name not in _BOUNDARY_OPERATORS]
    if operators and len(operators) < len(layer["operators"]):
        operators.append("Q/DQ")
    counts = Counter(operators or layer["operators"])
    return " + ".join(name if n == 1 else f"{n} {name}" for name, n in counts.items())


def _fused(layers: list[Layer], verbose: bool) -> Iterator[str]:
    patterns = Counter(_pattern(layer) for layer in layers if len(layer["operators"]) > 1)
    shown = patterns.most_common(None if verbose else _SHOWN_PATTERNS)
    for pattern, count in shown:
        yield f"{count} x {pattern}"
    if hidden := len(patterns) - len(shown):
        yield f"and {plural(hidden, 'other pattern')} (--verbose lists them)"


def _declined(layers: list[Layer], verbose: bool) -> Iterator[str]:
    names = defaultdict(list)
    for layer in layers:
        for reason in layer["declined"]:
            names[reason].append(f"'{layer['name']}'")
    shown = list(names.items())[: None if verbose else _SHOWN_REASONS]
    for reason, quoted in shown:
        more = len(quoted) - _SHOWN_NAMES
        if more > 0 and not verbose:
            quoted = [*quoted[:_SHOWN_NAMES], f"and {more} more"]
        yield f"{', '.join(quoted)}: {reason}"
    if hidden := len(names) - len(shown):
        yield f"and {plural(hidden, 'other reason')} (--verbose lists them)"


def _layer_table(layers: list[Layer]) -> str:
    rows = [("#", "layer", "kernel", "dtype", "MACs", "operators")]
    rows += [
        (
            str(index),
            layer["name"],
            layer["kernel"],
            layer["dtype"],
            format_count(layer["macs"]) if layer["macs"] else "-",
            _pattern(layer),
        )
        for index, layer in enumerate(layers)
    ]
    return format_table(rows, right=(0, 4), indent=2)
