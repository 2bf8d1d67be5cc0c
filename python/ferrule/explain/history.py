"""Reads history.json: what each step of a compile did to each source operation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..errors import LoadError
from ..folder import schema
from ..folder.artifact import MANIFEST, Artifact
from ..folder.schema import COUNT

HISTORY = "history.json"
SOURCE_MAP = "source_map.json"
MUTATION_KINDS = ("fused", "transformed", "unfused", "created", "erased", "modified", "moved")
"""In the order that they are shown: those that change the model's structure come first."""
SOURCE = {"name": str, "op": str, "module": str, "file": str, "line": COUNT}
_FORMAT = 1
_OP = (int, str, int, str)

Sources = tuple[int, ...]
"""Indices into `History.sources`. The first is the main one."""


@dataclass(frozen=True)
class SourceOp:
    name: str
    op: str
    module: str
    file: str
    line: int

    @classmethod
    def parse(cls, entry: dict[str, Any]) -> Self:
        return cls(*(entry[key] for key in SOURCE))

    @property
    def label(self) -> str:
        if not self.name:
            return f"{self.file}:{self.line}"
        return f"{self.op} '{self.name}'".lstrip()

    def __str__(self) -> str:
        return f"{self.label} ({self.file}:{self.line})" if self.name and self.file else self.label


@dataclass(frozen=True)
class Op:
    name: str
    sources: Sources
    text: str


@dataclass(frozen=True)
class Mutation:
    """One change to the IR. Scalar operations are not recorded, so either side may be empty."""

    kind: str
    before: Sequence[Op]
    after: Sequence[Op]
    detail: str

    @property
    def sources(self) -> Sources:
        return tuple(dict.fromkeys(s for op in (*self.after, *self.before) for s in op.sources))


@dataclass(frozen=True)
class Step:
    name: str
    mutations: Sequence[Mutation]
    inner: Sequence[tuple[Sources, int]]
    """How many mutations of scalar operations and loops there were, by their sources."""
    decisions: Sequence[tuple[Sources, str]]
    declines: Sequence[tuple[Sources, str]]
    removed: frozenset[int]
    """The sources whose last operation this step erased."""


@dataclass(frozen=True)
class Buffer:
    sources: Sources
    offset: int
    bytes: int
    first: int
    last: int


def read_json(artifact: Artifact, name: str) -> Any:
    file = artifact.file(name)
    data = schema.read_json(file)
    if not isinstance(data, dict) or data.get("format") != _FORMAT:
        raise LoadError(f"{file}: is not in this version's format; compile the model again")
    return data


def _validate(file: Path, data: Any, layer_count: int) -> None:
    """Checks `sources`, `locations` and `ops` first, since the other keys hold indices of them."""
    schema.require(file, data, {"sources": [SOURCE], "locations": [[int]], "ops": [_OP]})
    source, location, op = (range(len(data[key])) for key in ("sources", "locations", "ops"))
    schema.require(file, data, {"layers": [location]})
    if len(data["layers"]) != layer_count:
        raise LoadError(f"{file}: belongs to another compile than {MANIFEST}")
    layer = range(layer_count)
    step = {
        "name": str,
        "counts": {str: COUNT},
        "mutations": [(set(MUTATION_KINDS), [op], [op], str)],
        "inner": [(location, COUNT)],
        "decisions": [(location, str)],
        "declines": [(location, str)],
        "removed": [source],
    }
    buffer = {"location": location, "offset": COUNT, "bytes": COUNT, "first": layer, "last": layer}
    contents = {
        "locations": [[source]],
        "ops": [(int, str, location, str)],
        "steps": [step],
        "listings": [{"title": str, "text": str, "lines": [range(-1, len(location))]}],
        "edges": [(COUNT, COUNT)],
        "buffers": [buffer],
        "l2_buffers?": [buffer | {"first": COUNT, "last": COUNT}],
    }
    schema.require(file, data, contents)


class History:
    def __init__(self, artifact: Artifact) -> None:
        self.data = data = read_json(artifact, HISTORY)
        _validate(artifact.file(HISTORY), data, len(artifact.manifest["layers"]))
        self.sources = [SourceOp.parse(source) for source in data["sources"]]
        self._locations: list[Sources] = [tuple(location) for location in data["locations"]]
        self._ops = [Op(name, self._locations[at], text) for _, name, at, text in data["ops"]]
        self.steps = [self._step(step) for step in data["steps"]]
        self.layers = [self._locations[at] for at in data["layers"]]
        self.buffers = [self._buffer(buffer) for buffer in data["buffers"]]
        self.l2_buffers = [self._buffer(b) for b in data.setdefault("l2_buffers", [])]

    def _buffer(self, b: dict[str, int]) -> Buffer:
        sources = self._locations[b["location"]]
        return Buffer(sources, b["offset"], b["bytes"], b["first"], b["last"])

    def _step(self, step: dict[str, Any]) -> Step:
        mutations = [
            Mutation(kind, [self._ops[i] for i in old], [self._ops[i] for i in new], detail)
            for kind, old, new, detail in step["mutations"]
        ]
        inner, decisions, declines = (
            [(self._locations[at], value) for at, value in step[key]]
            for key in ("inner", "decisions", "declines")
        )
        return Step(step["name"], mutations, inner, decisions, declines, frozenset(step["removed"]))

    def removed_by(self, source: int) -> str | None:
        return next((step.name for step in reversed(self.steps) if source in step.removed), None)

    def layers_of(self, sources: Iterable[int]) -> list[int]:
        wanted = set(sources)
        return [index for index, layer in enumerate(self.layers) if not wanted.isdisjoint(layer)]
