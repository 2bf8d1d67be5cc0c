"""The history of a node, a source line, a layer or a line of C."""

import difflib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath

from ..errors import Error
from ..folder.artifact import Artifact
from ..units import format_bytes, format_count, plural
from .history import Buffer, History, Sources
from .listing import Listing
from .sentences import join, tell
from .story import Storyteller

_MOST_LISTED = 4
_MOST_LAYERS = 3
_POSITION = re.compile(r"(.+):(\d{1,9})", re.ASCII)


@dataclass(frozen=True)
class _Subject:
    introduction: list[str]
    """Headings, each followed by the indented items of its list."""
    sources: Sources
    layers: list[int] = field(default_factory=list)
    is_generated: bool = False
    """True for a layer or a line of C, whose history is told newest first."""


class Explainer:
    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        self.history = History(artifact)
        self.listing = Listing(artifact, self.history)
        self._layers = artifact.manifest["layers"]

    @cached_property
    def _storyteller(self) -> Storyteller:
        return Storyteller(self.artifact, self.history, self.listing)

    def explain(self, what: str, backwards: bool | None = None, full: bool = False) -> list[str]:
        """The lines of the answer: a short story, or with `full` every change of every step.

        Names from the model are not escaped, so they may hold control characters.
        """
        subject = self._find(what)
        introduction = subject.introduction if full else _shortened(subject.introduction)
        if not subject.sources:
            return introduction
        backwards = subject.is_generated if backwards is None else backwards
        order, heading = (-1, "newest") if backwards else (1, "oldest")
        if not full:
            story = self._storyteller.tell(subject.sources, subject.layers)
            lines = [f"History, {heading} first (--all tells every change):"]
            lines += [f"  {event}" for event in story[::order]]
            return [*introduction, *lines, *self._short_outcome(subject)]
        lines = [
            f"  {step.name} {said}."
            for step in self.history.steps[::order]
            for said in tell(self.history, step, set(subject.sources))
        ]
        return [
            *introduction,
            "",
            f"History, {heading} first:",
            *lines,
            "",
            *self._outcome(subject),
        ]

    def _find(self, what: str) -> _Subject:
        sources = list(enumerate(self.history.sources))
        if named := tuple(i for i, source in sources if source.name == what and source.op):
            return self._source_subject(named)
        for index, layer in enumerate(self._layers):
            if what in (
                layer["name"],
                layer["function"],
                f"layer:{layer['name']}",
                f"layer:{index}",
            ):
                own = self.history.layers[index]
                heading = f"Layer {index}, '{layer['name']}', stands for:"
                return _Subject([heading, *self._list(own)], own, [index], is_generated=True)
        if position := _POSITION.fullmatch(what):
            file, line = PurePath(position[1]), int(position[2])
            if file.name == self.listing.file.name:
                return self._line_subject(line)
            at_line = tuple(
                i
                for i, source in sources
                if source.line == line
                and PurePath(source.file).parts[-len(file.parts) :] == file.parts
            )
            if at_line:
                return self._source_subject(at_line)
        inside = tuple(i for i, s in sources if s.module and f"{s.module}.".startswith(f"{what}."))
        if inside:
            return self._source_subject(inside)
        raise Error(self._not_found(what))

    def _not_found(self, what: str) -> str:
        names = {source.name for source in self.history.sources if source.op}
        names |= {f"{PurePath(s.file).name}:{s.line}" for s in self.history.sources if s.file}
        nearest = [f"'{name}'" for name in difflib.get_close_matches(what, sorted(names))]
        hint = f"; the nearest are {join(nearest)}" if nearest else ""
        return f"{self.artifact.path}: no node, source line, layer or line of C is {what!r}{hint}"

    def _list(self, sources: Sources) -> list[str]:
        return [f"  {self.history.sources[source]}" for source in sources]

    def _source_subject(self, sources: Sources) -> _Subject:
        listed = self._list(sources)
        heading = [f"{len(sources)} source operations:", *listed] if listed[1:] else [listed[0][2:]]
        return _Subject(heading, sources, self.history.layers_of(sources))

    def _line_subject(self, line: int) -> _Subject:
        if not 1 <= line <= len(self.listing.lines):
            raise Error(f"{self.listing.file}: has {len(self.listing.lines)} lines")
        said = [f"{self.listing.file.name}:{line}: {self.listing.lines[line - 1].strip()}"]
        sources = self.listing.sources.get(line, ())
        function = self.listing.function_at(line)
        layers = self.listing.layers_running(function) if function else []
        if layers:
            role = "is shared by" if len(layers) > 1 else "belongs to"
            said.append(f"It is in {function}, which {role} {plural(len(layers), 'layer')}:")
            said += [f"  layer {index}, '{self._layers[index]['name']}'" for index in layers]
        else:
            layers = [i for i, own in enumerate(self.history.layers) if set(own) == set(sources)]
        if not sources:
            return _Subject([*said, "The line itself computes nothing of the model."], ())
        said += ["It stands for:", *self._list(sources)]
        return _Subject(said, sources, layers, is_generated=True)

    def _short_outcome(self, subject: _Subject) -> Iterator[str]:
        if len(subject.layers) > _MOST_LAYERS:
            count, numbers = len(subject.layers), join(_spans(subject.layers, 1))
            yield f"It runs in {count} layers: {numbers}. Ask about one as layer:NUMBER."
        else:
            yield from map(self._where_it_runs, subject.layers)
        if lines := self.listing.lines_of(set(subject.sources)):
            yield _where_its_c_is(self.listing.file.name, lines, _MOST_LISTED)
        elif len(subject.sources) == 1 and self.history.removed_by(*subject.sources) == "import":
            yield self._why_no_c(*subject.sources)
        else:
            yield "It has no C of its own."

    def _outcome(self, subject: _Subject) -> Iterator[str]:
        for index in subject.layers:
            yield from self._describe_layer(index)
        if lines := self.listing.lines_of(set(subject.sources)):
            yield _where_its_c_is(self.listing.file.name, lines, 12)
        printed = {source for own in self.listing.sources.values() for source in own}
        yield from (self._why_no_c(source) for source in subject.sources if source not in printed)

    def _why_no_c(self, source: int) -> str:
        reason = "what is left of it is constant data or the address of a buffer"
        if step := self.history.removed_by(source):
            reason = f"it was removed by {step}"
        return f"{self.history.sources[source].label} has no C: {reason}."

    def _where_it_runs(self, index: int) -> str:
        layer = self._layers[index]
        count = format_count(layer["macs"])
        work = f", {count}{' ' * count.isdigit()}MAC" if layer["macs"] else ""
        place = ", on the MMA" if layer["offloaded"] else ""
        lines = self.listing.functions.get(layer["function"])
        return (
            f"It runs in layer {index}, '{layer['name']}' ({layer['dtype']} {layer['kernel']}{work}"
            f"{place}), as {layer['function']}"
            + (f" at {self.listing.file.name}:{lines.start}." if lines else ".")
        )

    def _describe_layer(self, index: int) -> Iterator[str]:
        yield self._where_it_runs(index)
        for reason in self._layers[index]["declined"]:
            yield f"  Declined: {reason}."
        yield from self._describe_buffers(index, "arena", self.history.buffers)
        yield from self._describe_buffers(index, "L2", self.history.l2_buffers)

    def _describe_buffers(self, index: int, memory: str, buffers: list[Buffer]) -> Iterator[str]:
        own = set(self.history.layers[index])
        for buffer in buffers:
            writes = buffer.first == index or not own.isdisjoint(buffer.sources)
            if not buffer.first <= index <= buffer.last or not (writes or buffer.last == index):
                continue
            where = f"{format_bytes(buffer.bytes)} at {memory} offset {buffer.offset}"
            if buffer.first == buffer.last:
                yield f"  It uses {where} as scratch."
            elif buffer.last == index:
                yield f"  It is the last to use {where}, which layer {buffer.first} wrote."
            else:
                yield f"  It writes {where}, live until layer {buffer.last}."


def _shortened(introduction: list[str]) -> list[str]:
    """Keeps the first few items of each list."""
    kept = []
    for is_item, group in itertools.groupby(introduction, lambda line: line.startswith("  ")):
        lines = list(group)
        if is_item and len(lines) > _MOST_LISTED + 1:
            lines[_MOST_LISTED:] = [f"  and {len(lines) - _MOST_LISTED} more"]
        kept += lines
    return kept


def _where_its_c_is(file: str, lines: list[int], most_spans: int) -> str:
    # A span reaches across the closing braces between two statements.
    spans = join(_spans(lines, longest_step=3), most_spans)
    return f"Its C is {plural(len(lines), 'line')} of {file}: {spans}."


def _spans(numbers: list[int], longest_step: int) -> list[str]:
    """Ascending numbers as ranges, such as `3-7`."""
    steps = enumerate(itertools.pairwise(numbers), 1)
    starts = [0, *(i for i, (before, after) in steps if after - before > longest_step)]
    runs = (numbers[a:b] for a, b in itertools.pairwise([*starts, len(numbers)]))
    return [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
