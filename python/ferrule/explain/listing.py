"""The generated C, with the sources of each line and the function that holds it."""

import re
from functools import cached_property

from ..errors import LoadError
from ..folder import schema
from ..folder.artifact import Artifact
from .history import HISTORY, SOURCE, SOURCE_MAP, History, SourceOp, Sources, read_json

FILE = "lib0.c"

_DEFINITION = re.compile(r"static [\w ]+ (\w+)\(")


class Listing:
    def __init__(self, artifact: Artifact, history: History) -> None:
        self.file = artifact.file(FILE)
        try:
            text = self.file.read_text(encoding="utf-8", errors="replace")
        except OSError as error:
            raise LoadError(f"{self.file}: {error.strerror}") from None
        self.lines = text.removesuffix("\n").split("\n")
        self._layers = [layer["function"] for layer in artifact.manifest["layers"]]
        self.sources: dict[int, Sources] = {}
        """The sources of each line, counting from 1. A line that computes nothing has no entry."""
        source_map = read_json(artifact, SOURCE_MAP)
        file = artifact.file(SOURCE_MAP)
        schema.require(file, source_map, {"sources": [SOURCE]})
        line, source = range(1, len(self.lines) + 1), range(len(source_map["sources"]))
        spans = [{"first": line, "last": line, "sources": [source]}]
        schema.require(file, source_map, {"files": {self.file.name: spans}})
        numbers = {source: index for index, source in enumerate(history.sources)}
        try:
            mapped = [numbers[SourceOp.parse(entry)] for entry in source_map["sources"]]
        except KeyError as error:
            raise LoadError(
                f"{file}: has {error.args[0]}, and {HISTORY} does not: one is damaged, or belongs "
                "to another compile"
            ) from None
        for span in source_map["files"][self.file.name]:
            sources = tuple(mapped[index] for index in span["sources"])
            self.sources.update(dict.fromkeys(range(span["first"], span["last"] + 1), sources))

    @cached_property
    def functions(self) -> dict[str, range]:
        """The lines of each function. The printer closes one with a brace in the first column."""
        functions, name, first = {}, None, 0
        for number, line in enumerate(self.lines, 1):
            if definition := _DEFINITION.match(line):
                name, first = definition[1], number
            elif line == "}" and name:
                functions[name] = range(first, number + 1)
                name = None
        return functions

    def function_at(self, line: int) -> str | None:
        return next((name for name, lines in self.functions.items() if line in lines), None)

    def layers_running(self, function: str) -> list[int]:
        """The layers whose C function is `function`, or calls `function` at any depth."""
        reached = {function}
        # One pass finds every caller, since the C defines a function before its callers.
        for name, lines in self.functions.items():
            body = " ".join(self.lines[lines.start : lines.stop - 1])
            if not reached.isdisjoint(re.findall(r"\w+", body)):
                reached.add(name)
        return [index for index, name in enumerate(self._layers) if name in reached]

    def lines_of(self, sources: set[int]) -> list[int]:
        return sorted(line for line, own in self.sources.items() if not sources.isdisjoint(own))
