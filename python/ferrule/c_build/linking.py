"""How generated C is compiled and linked: into a loadable module, or into a program."""

import platform
from collections.abc import Sequence
from pathlib import Path

from ..folder.artifact import LIBRARY, WEIGHTS_SCRIPT, Artifact, Manifest
from .toolchain import Toolchain

PROGRAMS = Path(__file__).parents[1] / "programs"
"""The C that the package carries."""

Arguments = Sequence[str | Path]

# For QEMU's mps2-an500. Its largest memory, 16 MiB at 0x60000000, holds the program, the weights
# and the arena.
_BARE_METAL_PROGRAM: Arguments = (
    PROGRAMS / "cortex_m_startup.c",
    "--specs=rdimon.specs",
    "-Wl,--section-start=.vectors=0",
    "-Wl,-Ttext-segment=0x60000000",
)


def code_flags(toolchain: Toolchain, manifest: Manifest) -> list[str]:
    """The options that lib0.c needs, for a compiler that takes them."""
    return list(manifest["c_flags"]) if toolchain.is_gnu else []


def emulation_flags(manifest: Manifest) -> list[str]:
    """Where no user's program is there to supply the fast memory, lib0.c stands in for it."""
    return ["-DFERRULE_EMULATE_FAST_MEMORY"] * ("ferrule_fast_memory.h" in manifest["files"])


def weights_link_flags(manifest: Manifest) -> list[str]:
    """The options for linking the weights in, from inside the folder."""
    return [f"-Wl,-T,{WEIGHTS_SCRIPT}"] if WEIGHTS_SCRIPT in manifest["files"] else []


def link_module(toolchain: Toolchain, manifest: Manifest, objects: Arguments, folder: Path) -> None:
    """Writes lib0.out: a shared library, or a relocatable object where the target has no loader."""
    if toolchain.is_bare_metal:
        flags = [*code_flags(toolchain, manifest), "-r", "-nostdlib"]
        toolchain.run([*flags, *objects, "-o", LIBRARY], folder)
        return
    # Without -Bsymbolic, a model of the same name in the host program would take over.
    flags = ["-shared", "-Wl,-Bsymbolic"]
    if toolchain.is_gnu:
        flags.append("-nostartfiles")  # They import names that the service does not export.
    _link(toolchain, [*flags, *weights_link_flags(manifest), *objects], LIBRARY, folder)


def link_program(toolchain: Toolchain, arguments: Arguments, program: Path, folder: Path) -> None:
    """Builds sources and options into a program that runs here, directly or under QEMU.

    Relative paths in `arguments` start at `folder`.
    """
    flags: Arguments = ()
    if toolchain.is_bare_metal:
        flags = _BARE_METAL_PROGRAM
    elif toolchain.architecture != platform.machine():
        flags = ("-static",)
    _link(toolchain, [*flags, *arguments], program, folder)


def model_sources(manifest: Manifest) -> list[str]:
    """With no lib1.c among these, a program reads weights.bin when it runs."""
    return [name for name in ("lib0.c", "lib1.c") if name in manifest["files"]]


def link_with_model(
    toolchain: Toolchain, artifact: Artifact, arguments: Arguments, program: Path
) -> None:
    """As `link_program`, with the output folder's sources, headers and options added."""
    manifest = artifact.manifest
    sources = model_sources(manifest)
    weights = weights_link_flags(manifest) if "lib1.c" in sources else []
    model = [*code_flags(toolchain, manifest), *weights, "-I.", *sources]
    link_program(toolchain, [*model, *arguments], program, artifact.path)


def _link(toolchain: Toolchain, arguments: Arguments, output: str | Path, folder: Path) -> None:
    toolchain.run([*arguments, "-lm", "-o", output], folder)
