"""Holds a manifest to what the compiled code declares about itself.

programs/declaration.h prints the declaration, in this process or in an emulated one.
"""

import json
import struct
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from ..errors import LoadError
from ..tensors.type_table import BY_ABI_CODE
from .artifact import MANIFEST, Artifact, Manifest

_Comparison = tuple[str, object, object]
"""A field, its value in the manifest, and its value in the code."""


def check_declaration(
    artifact: Artifact, code: str, declaration: str, ignored: Container[str] = ()
) -> None:
    """Raises LoadError for the first field that differs. `code` names the file that declared it."""
    for field, stated, declared in _comparisons(artifact.manifest, json.loads(declaration)):
        if stated != declared and field not in ignored:
            raise LoadError(
                f"{artifact.path / MANIFEST}: does not describe {code}: {field} is {stated!r} in "
                f"the manifest, and {declared!r} in the code; compile the model again"
            )


def check_header(artifact: Artifact) -> None:
    """Raises LoadError unless lib0.h asks for the build that the manifest describes."""
    manifest, file = artifact.manifest, artifact.file("lib0.h")
    try:
        header = file.read_text(errors="replace")
    except OSError as error:
        raise LoadError(f"{file}: {error.strerror}") from None
    sources = "lib1.c and " * ("lib1.c" in manifest["files"]) + artifact.file("lib0.c").name
    for field, text in (
        ("name", f"ferrule_model {manifest['name']}_model(void);"),
        ("target", f" for {manifest['target']}.\n"),
        ("files", f"Compile {sources} with: "),
        ("c_flags", f" with: {' '.join(manifest['c_flags'])}\n"),
    ):
        if text not in header:
            raise LoadError(
                f"{artifact.path / MANIFEST}: does not describe {file.name}: they disagree on "
                f"{field}; compile the model again"
            )


def _comparisons(manifest: Manifest, declared: Any) -> Iterator[_Comparison]:
    yield _name("name", manifest["name"], declared["name"])
    yield _name("target", manifest["target"], declared["target"])
    yield _name("cpu_features", " ".join(manifest["cpu_features"]), declared["cpu_features"])
    for role in ("inputs", "outputs", "states"):
        yield f"the number of {role}", len(manifest[role]), len(declared[role])
        for index, pair in enumerate(zip(manifest[role], declared[role], strict=True)):
            yield from _tensor_comparisons(f"{role}[{index}]", *pair)
    is_unbounded = any(dim.get("unbounded") for dim in manifest["dims"])
    yield "whether one of dims is unbounded", is_unbounded, declared["unbounded"]
    # With no bound, the code declares no arena, and the manifest gives the smallest.
    for key in ("weights_bytes", "state_bytes", *(() if is_unbounded else ("arena_bytes",))):
        yield f"memory.{key}", manifest["memory"].get(key, 0), declared[key]
    counted = len(manifest["layers"]) if manifest["profile_layers"] else 0
    yield "the number of layers that profile_layers counts", counted, declared["counted_layers"]


def _tensor_comparisons(place: str, tensor: Any, declared: Any) -> Iterator[_Comparison]:
    yield _name(f"{place}.name", tensor["name"], declared["name"])
    element = BY_ABI_CODE.get(declared["dtype"])
    yield f"{place}.dtype", tensor["dtype"], element and element.name
    for key in ("min_shape", "max_shape"):
        source = key if key in tensor else "shape"
        yield f"{place}.{source}", tensor[source], declared[key]
    (scale,) = struct.unpack("<f", struct.pack("<I", declared["scale_bits"]))
    with np.errstate(over="ignore"):
        stated = float(np.float32(tensor.get("scale", 0)))
    yield f"{place}.scale", stated, scale
    yield f"{place}.zero_point", tensor.get("zero_point", 0), declared["zero_point"]


def _name(field: str, stated: str, hexadecimal: str) -> _Comparison:
    """C ends a name at a NUL, and the manifest has U+FFFD for bytes that are not UTF-8."""
    declared = bytes.fromhex(hexadecimal).decode(errors="replace")
    return field, stated.partition("\0")[0].replace("\ufffd", ""), declared.replace("\ufffd", "")
