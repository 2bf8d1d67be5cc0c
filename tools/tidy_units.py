"""Writes a compilation database for clang-tidy in which most sources share a translation unit.

usage: python tools/tidy_units.py BUILD OUTPUT

clang-tidy maps all of MLIR's headers for each unit, which takes several times as long as checking a
source. Sources with the same flags and using-directives are therefore included into one, unless a
name that is private to one of them appears in another.
"""

import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_MOST_SOURCES = 12

_PRIVATE_CODE = re.compile(r"^namespace \{$(.*?)^\} // namespace$", re.MULTILINE | re.DOTALL)
# A declaration at namespace scope starts in the first column, and its name ends the leading words.
_DECLARATION = re.compile(
    r"^(?:template <.*?> )?(?=[\w\[])[^(={\n]*?(\w+)(?:\[\w*\])?(?:\(| [={:]|;)", re.MULTILINE
)


@dataclass
class Unit:
    entries: list[dict[str, str]] = field(default_factory=list)
    private: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=set)


def _add(units: list[Unit], entry: dict[str, str]) -> None:
    code = re.sub(r'//(?! namespace).*|"(?:\\.|[^"\\\n])*"', "", Path(entry["file"]).read_text())
    private = set(_DECLARATION.findall("".join(_PRIVATE_CODE.findall(code))))
    used = set(re.findall(r"(?<![\w.>])\w+", code))

    def fits(unit: Unit) -> bool:
        clashes = private & unit.used or used & unit.private
        return not clashes and len(unit.entries) < _MOST_SOURCES

    unit = next(filter(fits, units), Unit())
    if not unit.entries:
        units.append(unit)
    unit.entries.append(entry)
    unit.private |= private
    unit.used |= used


def main(build: Path, output: Path) -> None:
    database: list[dict[str, str]] = []
    by_flags: dict[tuple[str, ...], list[Unit]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        if not file.is_relative_to(ROOT) or file.relative_to(ROOT).parts[0] in ("build", ".venv"):
            continue
        if file.is_relative_to(ROOT / "compiler"):
            flags = entry["command"].partition(" -o ")[0]
            opened = re.findall(r"^using namespace .*", file.read_text(), re.MULTILINE)
            _add(by_flags.setdefault((entry["directory"], flags, *opened), []), entry)
        else:
            database.append(entry)

    output.mkdir(parents=True, exist_ok=True)
    for number, unit in enumerate(unit for units in by_flags.values() for unit in units):
        first, path = unit.entries[0], output.resolve() / f"unit{number}.cpp"
        lines = (f'#include "{entry["file"]}" // NOLINT(*-include)\n' for entry in unit.entries)
        path.write_text("".join(lines))
        command = first["command"].replace(first["file"], str(path))
        database.append({"directory": first["directory"], "file": str(path), "command": command})
    (output / "compile_commands.json").write_text(json.dumps(database))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
