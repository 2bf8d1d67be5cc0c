"""How generated C is compiled and linked: into a loadable module, or into a program."""

import platform
from collections.abc import Sequence
from pathlib import Path

from .. import _native
from ..folder.artifact import LIBRARY, WEIGHTS_SCRIPT, Artifact, Manifest
from ..folder.entries import own_name
from .boards import BOARDS
from .toolchain import Toolchain

Arguments = Sequence[str | Path]


def code_flags(toolchain: Toolchain, manifest: Manifest) -> list[str]:
    """The options that lib0.c needs, for a compiler that takes them."""
    # The usual RISC-V compiler comes with no C library.
    library = ["--specs=picolibc.specs"] if toolchain.architecture == "riscv" else []
    return [*manifest["c_flags"], *library] if toolchain.is_gnu else []


def emulation_flags(manifest: Manifest) -> list[str]:
    """Where no user's program is there to supply the fast memory, lib0.c stands in for it."""
    return ["-DFERRULE_EMULATE_FAST_MEMORY"] * ("ferrule_fast_memory.h" in manifest["files"])


def weights_link_flags(manifest: Manifest) -> list[str]:
    """The options for linking the weights in, from inside the folder."""
    return [f"-Wl,-T,{WEIGHTS_SCRIPT}"] if WEIGHTS_SCRIPT in manifest["files"] else []


def link_module(toolchain: Toolchain, manifest: Manifest, objects: Arguments, folder: Path) -> None:
    """Writes lib0.out: a shared library, or a relocatable object where the target has no loader."""
    if toolchain.is_bare_metal:
        flags = [*manifest["c_flags"], "-r", "-nostdlib"]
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
    is_cross = toolchain.architecture != platform.machine() and not toolchain.is_bare_metal
    _link(toolchain, [*["-static"] * is_cross, *arguments], program, folder)


def model_sources(manifest: Manifest) -> list[str]:
    """With no lib1.c among these, a program reads weights.bin when it runs."""
    return [name for name in (own_name(manifest, "lib0.c"), "lib1.c") if name in manifest["files"]]


def link_with_model(
    toolchain: Toolchain, artifact: Artifact, arguments: Arguments, program: Path
) -> None:
    """As `link_program`, with the output folder's sources, headers and options added."""
    manifest = artifact.manifest
    sources = model_sources(manifest)
    weights = weights_link_flags(manifest) if "lib1.c" in sources else []
    model = [*code_flags(toolchain, manifest), *weights, "-I.", *sources]
    board = BOARDS.get(_native.Target(manifest["target"]).cpu)
    start_up = board.link_arguments if board else ()
    link_program(toolchain, [*start_up, *model, *arguments], program, artifact.path)


def _link(toolchain: Toolchain, arguments: Arguments, output: str | Path, folder: Path) -> None:
    toolchain.run([*arguments, "-lm", "-o", output], folder)
