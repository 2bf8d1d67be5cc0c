"""Builds lib0.out from the C in an output folder."""

from dataclasses import dataclass
from pathlib import Path

from .. import _native
from ..folder.artifact import LIBRARY, WEIGHTS, Manifest
from ..folder.entries import entry_manifests, own_name
from ..folder.seal import seal
from ..host.environment import scratch_folder
from ..host.forks import delaying_forks
from .linking import code_flags, emulation_flags, link_module
from .toolchain import Toolchain

# One section a function is what lets the call graph be read from the object file.
_MEASURING_FLAGS = ("-fstack-usage", "-ffunction-sections")
# Without these, lib0.out would import names that the service does not export.
_MODULE_FLAGS = ("-U_FORTIFY_SOURCE", "-fno-stack-protector")


@dataclass(frozen=True)
class Footprint:
    code_bytes: int
    stack_bytes: int | None


def build_library(folder: Path, manifest: Manifest, toolchain: Toolchain) -> Footprint:
    """Writes a shared library, or a relocatable object where the target has no loader.

    The sources are named relative to the folder, so its path does not reach the result.
    """
    with delaying_forks():
        from . import footprint, module_math

    placement = [] if toolchain.is_bare_metal else ["-fPIC"]
    if placement and toolchain.is_gnu:
        placement += _MODULE_FLAGS
    flags = [*code_flags(toolchain, manifest), *placement]
    if not toolchain.is_bare_metal:
        flags += emulation_flags(manifest)
    with scratch_folder() as scratch:
        code = [scratch / own_name(own, "lib0.o") for own in entry_manifests(manifest).values()]
        measuring = _MEASURING_FLAGS if toolchain.is_gnu else ()
        for file in code:
            toolchain.run([*flags, *measuring, "-c", f"{file.stem}.c", "-o", file], folder)

        # module.c holds the processor check's first caller, so it must not assume the target's
        # instructions. Bare metal has no such check, and its objects must agree on the float ABI.
        module_flags = ["-O2", *placement]
        if toolchain.is_bare_metal:
            module_flags = [*flags, "-DFERRULE_BUILD_MODULE"]
        objects = [*code, scratch / "module.o"]
        if toolchain.is_gnu:
            # The assembler takes in weights.bin far faster than the compiler parses lib1.c.
            module_flags = [*module_flags, "-DFERRULE_INCBIN_WEIGHTS"]
        elif "lib1.c" in manifest["files"]:
            objects.append(folder / "lib1.c")
        else:
            weights = (folder / WEIGHTS).read_bytes()
            (scratch / "lib1.c").write_bytes(_native.weights_source(manifest["name"], weights))
            toolchain.run([*module_flags, f"-I{folder}", "-c", "lib1.c", "-o", "lib1.o"], scratch)
            objects.append(scratch / "lib1.o")
        toolchain.run([*module_flags, "-c", "module.c", "-o", scratch / "module.o"], folder)

        objects += module_math.build_math(code, toolchain)
        link_module(toolchain, manifest, objects, folder)
        if not toolchain.is_bare_metal:
            seal(folder / LIBRARY)
        stacks = [footprint.stack_bytes(file) for file in code]
        deepest = None if None in stacks else max(filter(None, stacks), default=0)
        return Footprint(sum(map(footprint.code_bytes, code)), deepest)
