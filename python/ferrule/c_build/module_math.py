"""Gives lib0.out its own copies of the C library's functions that the service does not export."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from .boards import PROGRAMS
from .toolchain import Toolchain

SOURCE = PROGRAMS / "module_math.c"

_UNARY = """acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs floor
    log log10 log1p log2 nearbyint rint round roundeven sin sinh sqrt tan tanh trunc"""
# A C compiler may bring in `sincos` and `ldexp` by itself.
_FORMS = {
    "FR_UNARY": _UNARY,
    "FR_BINARY": "atan2 copysign fmax fmin fmod pow",
    "FR_LDEXP": "ldexp",
    "FR_SINCOS": "sincos",
}
DEFINITIONS = {
    base + suffix: f"{form}({kind},{base}{suffix},{base})"
    for form, bases in _FORMS.items()
    for base in bases.split()
    for kind, suffix in (("double", ""), ("float", "f"))
} | {"getauxval": "FR_GETAUXVAL(,getauxval,)"}

_FLAGS = ("-O2", "-fPIC", "-fno-builtin", "-fno-math-errno", "-ffp-contract=off")


def compile_flags(names: Iterable[str]) -> list[str]:
    return [*_FLAGS, "-DFR_FUNCTIONS=" + "".join(DEFINITIONS[name] for name in sorted(names))]


def build_math(code: Sequence[Path], toolchain: Toolchain) -> list[Path]:
    """The objects to link with the objects `code`. They are written beside those."""
    can_be_served = toolchain.architecture in ("x86_64", "aarch64") and not toolchain.is_bare_metal
    if not toolchain.is_gnu or not can_be_served:
        return []
    if not (names := {name for file in code for name in imports(file)} & DEFINITIONS.keys()):
        return []
    result = code[0].with_name("math.o")
    flags = [*compile_flags(names), "-fvisibility=hidden"]
    toolchain.run([*flags, "-c", SOURCE.name, "-o", result], SOURCE.parent)
    return [result]


def imports(file: Path) -> set[str]:
    """The symbols that an object or a library leaves undefined."""
    with file.open("rb") as stream:
        return {
            symbol.name.partition("@")[0]
            for section in ELFFile(stream).iter_sections()
            if isinstance(section, SymbolTableSection)
            for symbol in section.iter_symbols()
            if symbol["st_shndx"] == "SHN_UNDEF" and symbol.name
        }
