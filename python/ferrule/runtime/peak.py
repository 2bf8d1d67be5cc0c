"""Measures this machine's arithmetic peak, which a layer's speed is judged against."""

from .. import _native
from ..c_build.boards import PROGRAMS
from ..c_build.linking import link_program
from ..c_build.toolchain import find_toolchain
from ..errors import ToolchainError
from ..host.environment import scratch_folder
from ..host.processes import run_program


def measure_peak(target: str = "c_static -mcpu=native") -> dict[str, float]:
    """MACs a second of one core with the target's instructions, by operand type: f32 and i8."""
    parsed = _native.Target(target)
    toolchain = find_toolchain(parsed)
    if toolchain is None or not toolchain.is_gnu:
        raise ToolchainError("measuring the machine's peak needs GCC or Clang")
    with scratch_folder() as folder:
        arguments = [*parsed.c_flags, "-O2", str(PROGRAMS / "peak.c")]
        link_program(toolchain, arguments, folder / "peak", folder)
        result = run_program([folder / "peak"])
    if result.returncode != 0:
        raise ToolchainError(f"this machine cannot run the instructions of '{target}'")
    return dict(zip(("f32", "i8"), map(float, result.stdout.split()), strict=True))
