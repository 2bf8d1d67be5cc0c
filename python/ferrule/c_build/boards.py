"""The machines that QEMU runs bare-metal programs on, and how to link a program for each."""

from dataclasses import dataclass
from pathlib import Path

PROGRAMS = Path(__file__).parents[1] / "programs"
"""The C that the package carries."""

_QUIET = ("-display", "none", "-monitor", "none", "-serial", "none", "-semihosting")
_CORTEX_M_MEMORY = 16 << 20
_STACK_BYTES = 128 << 10


@dataclass(frozen=True)
class Board:
    emulator: tuple[str, ...]
    """The command, which takes `-kernel PROGRAM`."""
    link_arguments: tuple[str | Path, ...]


def _cortex_m(machine: str, memory: int, vectors: int = 0) -> Board:
    """The board's largest `memory` holds the program, weights and arena."""
    return Board(
        ("qemu-system-arm", "-M", machine, *_QUIET),
        (
            PROGRAMS / "cortex_m_startup.c",
            "--specs=rdimon.specs",
            f"-Wl,--section-start=.vectors={vectors:#x}",
            f"-Wl,-Ttext-segment={memory:#x}",
            f"-Wl,--defsym=heap_end={memory + _CORTEX_M_MEMORY - _STACK_BYTES:#x}",
        ),
    )


_RISCV_MEMORY = {
    "flash": 0x80000000,
    "flash_size": 32 << 20,
    "ram": 0x82000000,
    "ram_size": 32 << 20,
    "stack_size": _STACK_BYTES,
}

BOARDS = {
    # QEMU has no M0+ with much memory. An M3 runs its code, with unaligned accesses made to fault.
    "cortex-m0plus": _cortex_m("mps2-an385", 0x21000000),
    "cortex-m3": _cortex_m("mps2-an385", 0x21000000),
    "cortex-m4": _cortex_m("mps2-an386", 0x21000000),
    "cortex-m7": _cortex_m("mps2-an500", 0x60000000),
    "cortex-m33": _cortex_m("mps2-an505", 0x80000000, vectors=0x10000000),
    "cortex-m55": _cortex_m("mps3-an547", 0x60000000),
    # The M55 has every instruction that the M85's code uses.
    "cortex-m85": _cortex_m("mps3-an547", 0x60000000),
    "rv32imc": Board(
        ("qemu-system-riscv32", "-M", "virt", "-bios", "none", *_QUIET),
        (
            PROGRAMS / "riscv_counter.c",
            "--oslib=semihost",
            "--crt0=semihost",
            *(f"-Wl,--defsym=__{name}={value:#x}" for name, value in _RISCV_MEMORY.items()),
        ),
    ),
}
