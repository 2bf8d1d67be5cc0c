"""Reads the code size and the worst-case stack depth out of a compiled object file."""

import functools
from collections import defaultdict
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

# A leaf function on x86-64 may use this much below the stack pointer without declaring it.
_RED_ZONE_BYTES = 128


def code_bytes(object_file: Path) -> int:
    """What the object adds to a program's image: instructions and constant data."""
    with object_file.open("rb") as stream:
        return sum(
            section["sh_size"]
            for section in ELFFile(stream).iter_sections()
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_type"] != "SHT_NOBITS"
        )


def stack_bytes(object_file: Path) -> int | None:
    """The depth of the deepest call chain, or None if the C compiler gave no bound.

    The object must come from `-fstack-usage -ffunction-sections`: the first gives each frame, and
    the second makes every call a relocation. Taking a function's address counts as calling it,
    which covers parallel tasks. Frames of the C library and of the caller's hooks are not known.
    """
    frames = _frame_sizes(object_file.with_suffix(".su"))
    if not frames:
        return None
    with object_file.open("rb") as stream:
        elf = ELFFile(stream)
        functions, callees = _call_graph(elf)
        red_zone = _RED_ZONE_BYTES if elf["e_machine"] == "EM_X86_64" else 0
    entered: set[int] = set()

    @functools.cache
    def depth(section: int) -> int:
        entered.add(section)
        # Compiled models do not recurse: a cycle is a function and its own cold part.
        deepest = max((depth(callee) for callee in callees[section] - entered), default=0)
        entered.remove(section)
        return frames.get(functions[section], 0) + deepest

    return max(map(depth, functions), default=0) + red_zone


def _source_name(symbol: str) -> str:
    """Undoes the renaming of a compiler's clones, such as `f.constprop.0`."""
    return symbol.partition(".")[0]


def _frame_sizes(report: Path) -> dict[str, int] | None:
    if not report.exists():
        return None
    frames: dict[str, int] = defaultdict(int)
    for line in report.read_text(errors="replace").splitlines():
        # The third column can say "dynamic" of a realigned frame. Generated code has no alloca and
        # no variable-length array, so the size is a bound all the same.
        place, size, _ = line.rsplit("\t", 2)
        name = _source_name(place.rpartition(":")[2])
        frames[name] = max(frames[name], int(size))
    return frames


def _call_graph(elf: ELFFile) -> tuple[dict[int, str], dict[int, set[int]]]:
    """Each function's name and callees, by the index of the section that holds it."""
    table = elf.get_section_by_name(".symtab")
    assert isinstance(table, SymbolTableSection)
    symbols = list(table.iter_symbols())
    functions = {
        symbol["st_shndx"]: _source_name(symbol.name)
        for symbol in symbols
        if symbol["st_info"]["type"] == "STT_FUNC" and isinstance(symbol["st_shndx"], int)
    }
    callees: dict[int, set[int]] = defaultdict(set)
    for section in elf.iter_sections():
        if isinstance(section, RelocationSection) and section["sh_info"] in functions:
            targets = {symbols[r["r_info_sym"]]["st_shndx"] for r in section.iter_relocations()}
            callees[section["sh_info"]] |= targets & functions.keys()
    return functions, callees
