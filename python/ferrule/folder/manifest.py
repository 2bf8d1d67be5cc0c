"""What manifest.json must hold, and how its fields must agree with each other."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import _native
from ..c7x.dload import ARCHITECTURE, DLOAD, DSP_MODES
from ..errors import CompileError
from ..tensors.element_types import DTYPE_NAMES, dtype_named
from . import schema
from .conditions import is_formula
from .entries import entry_manifests, own_name
from .schema import COUNT, Either

Manifest = dict[str, Any]

_ALIGNMENT = 64
_MAX_RANK = 8

_SIZE = {"name": str, "min": COUNT, "max": COUNT, "unbounded?": bool, "room?": bool}
_TENSOR = {
    "name": str,
    "dtype": DTYPE_NAMES,
    "shape": [Either(COUNT, str)],
    "min_shape?": [COUNT],
    "max_shape?": [COUNT],
    "scale?": float,
    "zero_point?": int,
}
_LAYER = {
    "name": str,
    "function": str,
    "kernel": str,
    "dtype": str,
    "macs": COUNT,
    "offloaded": bool,
    "error_units?": float,
    "unconfirmed?": [str],
    "least_cycles?": COUNT,
    "vector_ops?": COUNT,
    "vector_elements?": COUNT,
    "scalar_elements?": COUNT,
    "copied_bytes?": COUNT,
    "ddr_bytes?": COUNT,
    "slow?": [str],
    "plain_loops?": float,
    "loops?": [{"line?": COUNT, "ii?": COUNT, "reason?": str}],
    "declined": [str],
    "sources": [str],
    "operators": [str],
}
_MEMORY = {
    "arena_bytes": COUNT,
    "weights_bytes": COUNT,
    "l2_bytes": COUNT,
    "state_bytes?": COUNT,
    "code_bytes?": COUNT,
    "flash_bytes?": COUNT,
    "stack_bytes?": Either(COUNT, None),
    "grown_weights?": [{"bytes": COUNT, "reason": str}],
    "peak": [{"layer": str, "scratch": bool, "offset": COUNT, "bytes": COUNT, "sources": [str]}],
}
_MANIFEST = {
    "format": int,
    "version": str,
    "name": str,
    "entry?": str,
    "target": str,
    "architecture?": str,
    "dsp_mode?": set(DSP_MODES),
    "c_compiler?": str,
    "c_flags": [str],
    "cpu_features": [str],
    "profile_layers": bool,
    "imports?": [str],
    "files": [str],
    "dims": [_SIZE],
    "conditions?": [{"text": str, "branch?": str, "zero": list, "not_negative": list}],
    "data_sizes": [_SIZE],
    "inputs": [_TENSOR],
    "outputs": [_TENSOR],
    "states": [_TENSOR | {"output": str, "offset": COUNT}],
    "memory": _MEMORY,
    "layers": [_LAYER],
}
_SEVERAL = {
    "name": str,
    "memory": {"arena_bytes": COUNT, "weights_bytes": COUNT},
    "entries": [
        {"entry": str, "memory": {"used_weights_bytes": COUNT, "shared_weights_bytes": COUNT}}
    ],
}


def validate(file: Path, manifest: Manifest) -> None:
    """Raises LoadError. Whether the manifest is that of the code is for declaration.py to say."""
    if "entries" in manifest:
        schema.require(file, manifest, _SEVERAL)
        names = [entry["entry"] for entry in manifest["entries"]]
        if not names or len(set(names)) < len(names):
            raise schema.damaged(file, "entries is empty, or has a name twice")
    for own in entry_manifests(manifest).values():
        schema.require(file, own, _MANIFEST)
        for check in (_build_problems, _tensor_problems, _size_problems, _state_problems):
            if problem := next(check(own), None):
                raise schema.damaged(file, problem)


def _build_problems(manifest: Manifest) -> Iterator[str]:
    if not re.fullmatch(r"[A-Za-z]\w*", manifest["name"], re.ASCII):
        yield f"name is {manifest['name']!r}, which is no C identifier"
    if not re.fullmatch(r"[A-Za-z]\w*", manifest.get("entry", "main"), re.ASCII):
        yield f"entry is {manifest['entry']!r}, which is no C identifier"
    for name in (own_name(manifest, "lib0.c"), own_name(manifest, "lib0.h")):
        if name not in manifest["files"]:
            yield f"files lacks {name}"
    try:
        target = _native.Target(manifest["target"].encode(errors="replace").decode())
    except CompileError as error:
        yield f"target is {manifest['target']!r}: {error}"
        return
    mode = manifest.get("dsp_mode")
    if mode and target.cpu != ARCHITECTURE:
        yield f"dsp_mode is {mode}, but the target is -mcpu={target.cpu}"
    if "architecture" not in manifest:
        return
    if not mode and target.cpu == ARCHITECTURE:
        yield "dsp_mode is missing"
    expected = ARCHITECTURE if mode == DLOAD else target.architecture
    if expected and manifest["architecture"] != expected:
        yield f"architecture is {manifest['architecture']!r}, but the target's is {expected!r}"


def _tensor_problems(manifest: Manifest) -> Iterator[str]:
    if not manifest["outputs"] and not ("entry" in manifest and manifest["states"]):
        yield "outputs is empty"
    for role in ("inputs", "outputs", "states"):
        for index, tensor in enumerate(manifest[role]):
            place, shape = f"{role}[{index}]", tensor["shape"]
            if len(shape) > _MAX_RANK:
                yield f"{place}.shape has more than {_MAX_RANK} extents"
            if ("scale" in tensor) != ("zero_point" in tensor):
                yield f"{place} has only one of scale and zero_point"
            least, greatest = (tensor.get(key, shape) for key in ("min_shape", "max_shape"))
            if not len(least) == len(greatest) == len(shape) or not all(
                map(_lies_within, shape, least, greatest)
            ):
                yield f"{place}.shape, {shape}, disagrees with its min_shape and max_shape"


def _lies_within(extent: int | str, least: int | str, greatest: int | str) -> bool:
    if isinstance(least, str) or isinstance(greatest, str):
        return False
    return least <= greatest if isinstance(extent, str) else least == extent == greatest


def _size_problems(manifest: Manifest) -> Iterator[str]:
    """Each dimension is a room or an input's extent, and each extent is made of known sizes."""
    sizes = {size["name"]: size for size in (*manifest["data_sizes"], *manifest["dims"])}
    for size in sizes.values():
        if size["min"] > size["max"]:
            yield f"the size {size['name']!r} has a min above its max"
    names = [dim["name"] for dim in manifest["dims"]]
    for index, condition in enumerate(manifest.get("conditions", [])):
        formulas = condition["zero"] + condition["not_negative"]
        if not formulas or not all(is_formula(formula, names) for formula in formulas):
            yield f"conditions[{index}] is not made of formulas over dims"
    given = {extent for tensor in manifest["inputs"] for extent in tensor["shape"]}
    for dim in manifest["dims"]:
        if dim["name"] not in given and not dim.get("room"):
            yield f"dims has {dim['name']!r}, which is no extent of an input"
    for role in ("inputs", "outputs", "states"):
        for index, tensor in enumerate(manifest[role]):
            for axis, extent in enumerate(tensor["shape"]):
                if isinstance(extent, int):
                    continue
                place = f"{role}[{index}].shape[{axis}] is {extent!r}"
                if not any(name in extent for name in sizes):
                    yield f"{place}, which dims and data_sizes lack"
                bounds = tensor["min_shape"][axis], tensor["max_shape"][axis]
                if (size := sizes.get(extent)) and bounds != (size["min"], size["max"]):
                    yield (
                        f"{place}, from {bounds[0]} to {bounds[1]}, but dims or data_sizes has it "
                        f"from {size['min']} to {size['max']}"
                    )


def _state_problems(manifest: Manifest) -> Iterator[str]:
    end = 0
    for index, state in enumerate(manifest["states"]):
        if state["offset"] != end:
            yield f"states[{index}].offset is {state['offset']}, and should be {end}"
        elements = math.prod(state.get("max_shape", state["shape"]))
        end += -(-elements * dtype_named(state["dtype"]).itemsize // _ALIGNMENT) * _ALIGNMENT
    stated = manifest["memory"].get("state_bytes", None if manifest["states"] else 0)
    if stated != end:
        yield f"memory.state_bytes is {stated}, but the states take {end}"
