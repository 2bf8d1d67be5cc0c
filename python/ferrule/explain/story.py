"""What happened to part of a model, in a few lines and in the user's terms.

A story is worked out from the records of history.json, so a folder of any release has one.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _native
from ..errors import CompileError, LoadError
from ..folder.artifact import MANIFEST, Artifact
from ..units import format_bytes, plural
from .history import Buffer, History, Mutation, Sources
from .listing import Listing
from .sentences import join, name_sources, tell

_REWRITES = ("Kept", "Folded", "Quantised", "Offloaded", "Relaid", "Fused", "Tiled", "Decided")
_OUTCOMES = ("Placed", "Declined")
VERBS = (*_REWRITES, *_OUTCOMES)

_DECISION_VERBS = {
    "fold-into-weights": "Folded",
    "lower-softmax": "Quantised",
    "lower-qdq": "Quantised",
    "keep-weights-quantized": "Quantised",
    "lower-to-fixed-point": "Quantised",
    "offload-mma": "Offloaded",
    "call-firmware-kernels": "Offloaded",
    "expand-planar-pools": "Relaid",
    "broadcast-repeats": "Relaid",
    "fuse-rows": "Fused",
    "stream-rows": "Fused",
    "tile-winograd": "Tiled",
    "tile-layers": "Tiled",
    "tile-for-fast-memory": "Tiled",
    "pipeline-transfers": "Tiled",
    "share-reductions": "Tiled",
    "split-long-sums": "Tiled",
    "align-library-operands": "Placed",
    "stage-transfers": None,
    "double-buffer": None,
    "plan-fast-memory": None,
}
"""By pass. None leaves the pass's decisions to `--all`; those of any other pass are `Decided`."""

_FOLDING_PASSES = {"import", "fold-constants", "fold-into-weights", "simplify-graph"}
_FOLDING_PASSES |= {"raise-reductions", "propagate-qdq", "convert-layout", "route-channels"}
_FOLDING_PASSES |= {"raise-products"}
"""A node that one of these merges into another leaves no work behind. Other passes fuse."""

_PROVISIONAL_PASS = "match-qdq"
"""It groups nodes that `lower-qdq` may part again."""

_INTEGER_PASSES = {"lower-qdq", "explain-float-layers"}
"""Their reasons for declining do not say that an integer layer is what was declined."""

_LAYOUT_PASS = "convert-layout"
_OPTIMISED_GRAPH = "optimised graph"
_OP_NAME = re.compile(r" *%\S+ = ([\w.]+)(?:(?: max| sum)? (nchw|nhwc))?")
_RESULT_SHAPE = re.compile(r"tensor<([\d?x]+)x\w+>[^<]*$")
_VIEWS = {"tensor.collapse_shape", "tensor.expand_shape", "tensor.extract_slice", "tensor.reshape"}
_CONTROL_FLOW = {"if": "a branch", "for": "a loop", "while": "a loop"}
_MOST_CLAUSES = 3


@dataclass(frozen=True)
class Event:
    verb: str
    """One of `VERBS`, or the name of a step that the user added."""
    text: str
    steps: Sequence[str]
    """Those responsible, by the names that `--dump-ir` and `--disable-pass` take."""

    def __str__(self) -> str:
        if self.verb not in VERBS:
            return f"{self.verb} {self.text}."
        return f"{self.verb}: {self.text}." + (f" [{', '.join(self.steps)}]" if self.steps else "")


_Clause = tuple[str, str, str]
"""A verb, a text, and a step or nothing."""


def _pass_of(step: str) -> str:
    return step.partition(".")[0]


def _built_in_passes(artifact: Artifact) -> set[str]:
    options = _native.PipelineOptions()
    options.input_type, options.integer_io, options.expose_layers = "u8", True, True
    options.max_arena = 0
    try:
        return {
            "import",
            *_native.pipeline_steps(_native.Target(artifact.manifest["target"]), options),
        }
    except CompileError as error:
        raise LoadError(f"{artifact.path / MANIFEST}: {error}") from None


class Storyteller:
    """Indexes a history by source and by layer, so that a story costs only its own records."""

    def __init__(self, artifact: Artifact, history: History, listing: Listing) -> None:
        self._history = history
        built_in = _built_in_passes(artifact)
        self._user_steps = [step for step in history.steps if _pass_of(step.name) not in built_in]
        self._step_numbers = {step.name: number for number, step in enumerate(history.steps)}
        self._layers_of: dict[int, list[Sources]] = defaultdict(list)
        for layer in history.layers:
            for source in layer:
                self._layers_of[source].append(layer)
        # A while loop has an `if` of its own inside it, so the first line of a source decides.
        self._control_flow = {
            source: _CONTROL_FLOW[word]
            for line in reversed(listing.functions.get(f"{artifact.manifest['name']}_forward", ()))
            if (word := listing.lines[line - 1].lstrip().partition(" ")[0]) in _CONTROL_FLOW
            for source in listing.sources.get(line, ())[:1]
        }

        self._groups: dict[int, dict[Sources, str]] = defaultdict(dict)
        """For a source: the sources of each operation that it was part of, and from which step."""
        self._layout_changes: dict[int, list[Mutation]] = defaultdict(list)
        self._decisions: dict[int, list[tuple[str, str]]] = defaultdict(list)
        self._declines: dict[int, list[tuple[str, str]]] = defaultdict(list)
        for step in history.steps:
            groups = [op.sources for mutation in step.mutations for op in mutation.after]
            groups += [sources for sources, _ in (*step.inner, *step.decisions)]
            for group in dict.fromkeys(groups) if step.name != _PROVISIONAL_PASS else ():
                for source in group:
                    self._groups[source].setdefault(group, step.name)
            for mutation in step.mutations if step.name == _LAYOUT_PASS else ():
                for source in mutation.sources:
                    self._layout_changes[source].append(mutation)
            for index, notes in (self._decisions, step.decisions), (self._declines, step.declines):
                for sources, text in notes:
                    for source in sources:
                        index[source].append((step.name, text))

        # Mutations name only the outermost operations. Listings also have those in a loop's body.
        listings = history.data["listings"]
        self._imported = self._operations(listings[:1])
        self._optimised = self._operations([x for x in listings if x["title"] == _OPTIMISED_GRAPH])

        self._buffers: dict[int, list[tuple[str, Buffer]]] = defaultdict(list)
        """By the layer that is the first to use them."""
        fast = "L2" if "dsp_mode" in artifact.manifest else "fast memory"
        for memory, buffers in ("arena", history.buffers), (fast, history.l2_buffers):
            for buffer in buffers:
                self._buffers[buffer.first].append((memory, buffer))

    def _operations(self, listings: Sequence[dict[str, Any]]) -> dict[int, set[str]]:
        """For each source, the names of its operations, and their layouts (`nchw`, `nhwc`)."""
        words: dict[int, set[str]] = defaultdict(set)
        for listing in listings:
            for line, at in zip(listing["text"].split("\n"), listing["lines"], strict=False):
                if at >= 0 and (found := _OP_NAME.match(line)):
                    for source in self._history.data["locations"][at]:
                        words[source].update(filter(None, found.groups()))
        return words

    def tell(self, sources: Sources, layers: Sequence[int]) -> list[Event]:
        """The story of `sources`, which run in `layers`, oldest event first."""
        history = self._history
        company = dict.fromkeys((*sources, *(s for i in layers for s in history.layers[i])))
        clauses = list(self._merges(sources, layers))
        clauses += [("Placed", text, "") for text in self._places(layers)]
        folding = {step for verb, _, step in clauses if verb == "Folded"}
        for source in sources:
            clauses += self._relayouts(source)
            if kind := self._control_flow.get(source):
                clauses.append(("Kept", f"as {kind} in the C, around the layers of its body", ""))
            elif not self._layers_of[source]:
                clauses += self._why_in_no_layer(source, self._name(source, sources))
            for step, text in self._decisions[source]:
                verb = _DECISION_VERBS.get(_pass_of(step), "Decided")
                if verb and step not in folding:  # The names of the folded nodes say it better.
                    clauses.append((verb, text, step))
        clauses += [
            ("Declined", "stays in float: " * (step in _INTEGER_PASSES) + reason, step)
            for source in company
            for step, reason in self._declines[source]
        ]

        events = [event for verb in _REWRITES for event in _events(verb, clauses)]
        events += [
            Event(step.name, text, [step.name])
            for step in self._user_steps
            for text in tell(history, step, set(sources), 1)[:1]
        ]
        events.sort(
            key=lambda event: min(map(self._step_numbers.__getitem__, event.steps), default=0)
        )
        return events + [event for verb in _OUTCOMES for event in _events(verb, clauses)]

    def _name(self, source: int, subject: Sources) -> str:
        return "it" if subject == (source,) else self._history.sources[source].label

    def _name_all(self, sources: Sequence[int]) -> str:
        """Only counts quantise and dequantise nodes, of which a layer has many."""
        listed = self._history.sources
        named = [s for s in sources if not listed[s].op.lower().endswith("quantizelinear")]
        if len(sources) - len(named) < 2:
            return name_sources(self._history, tuple(sources), 3)
        labels = [listed[source].label for source in named]
        labels[3:] = [f"{len(labels) - 3} others"] if len(labels) > 4 else labels[3:]
        return join([*labels, f"{len(sources) - len(named)} Q/DQ nodes"])

    def _merges(self, subject: Sources, layers: Sequence[int]) -> Iterator[_Clause]:
        """How the other nodes of each layer came to share it with the subject."""
        wanted = set(subject)
        waiting: dict[int, set[int]] = defaultdict(set)
        for layer in layers:
            own = self._history.layers[layer]
            for anchor in [source for source in own if source in wanted][:1]:
                waiting[anchor] |= set(own) - {anchor}
        for anchor, others in waiting.items():
            name = self._name(anchor, subject)
            folded: dict[int, str] = {}
            fused: dict[int, str] = {}
            for group, step in self._groups[anchor].items():
                joined, host = [source for source in group if source in others], group[0]
                if _pass_of(step) not in _FOLDING_PASSES:
                    fused |= dict.fromkeys(joined, step)
                elif host == anchor:
                    folded |= {s: step for s in joined if self._is_wholly_in(s, anchor)}
                elif host not in joined:
                    pass  # A third node went into the host, after the anchor.
                elif self._is_wholly_in(anchor, host):
                    label = self._history.sources[host].label
                    yield "Folded", f"{name} into {label}".removeprefix("it "), step
                else:
                    continue
                others -= {*joined}
            for step in folded.values():
                yield "Folded", f"{self._name_all([*folded])} into {name}", step
            for step in fused.values():
                yield "Fused", f"{name} with {self._name_all([*fused])}".removeprefix("it "), step

    def _is_wholly_in(self, source: int, host: int) -> bool:
        """False if only a part of `source` went into `host`, such as a reshape of its input."""
        return all(host in layer and layer[0] != source for layer in self._layers_of[source])

    def _relayouts(self, source: int) -> Iterator[_Clause]:
        step = _LAYOUT_PASS
        is_image_layer = "nchw" in self._imported[source]
        if is_image_layer and "nhwc" in self._optimised[source]:
            yield "Relaid", "from channels first (NCHW) to channels last (NHWC)", step
        for mutation in self._layout_changes[source]:
            before, after = ({op.name for op in ops} for ops in (mutation.before, mutation.after))
            if after == {"linalg.generic"} and before <= {"linalg.transpose"}:
                yield "Relaid", "is copied into the order in memory that its reader needs", step
            elif mutation.kind == "modified" and mutation.before and not is_image_layer:
                ops = (*mutation.before, *mutation.after)
                shapes = [_RESULT_SHAPE.search(op.text) for op in ops]
                if len(distinct := [*dict.fromkeys(shape[1] for shape in shapes if shape)]) == 2:
                    yield "Relaid", f"its result lies as {distinct[1]}, not {distinct[0]}", step

    def _why_in_no_layer(self, source: int, name: str) -> Iterator[_Clause]:
        left, remover = self._optimised[source], self._history.removed_by(source)
        if remover == "import":
            reasons = "changes nothing, is known at compile time, or is never used"
            yield "Folded", f"{name} {reasons}", remover
        elif "tensor.concat" in left:
            yield "Placed", f"{name} needs no copy: each part is computed in place", ""
        elif left & _VIEWS:
            yield "Folded", f"{name} is a view of its input's buffer, with no copy", ""
        elif left == {"arith.constant"}:
            yield "Folded", f"{name} is computed at compile time", ""
        elif remover and not left:
            yield "Folded", f"{name} is no longer needed", remover
        elif self._layout_changes[source]:
            yield "Relaid", f"{name} needs no copy: its input already lies that way", _LAYOUT_PASS
        else:
            yield "Folded", f"{name} needs no layer of its own", ""

    def _places(self, layers: Sequence[int]) -> Iterator[str]:
        begun = [(memory, b) for layer in layers for memory, b in self._buffers[layer]]
        results = [(memory, b) for memory, b in begun if b.last > b.first]
        if len(results) > 2:
            yield f"its results take {len(results)} buffers, {_total(results)}"
        elif results:
            places = [
                f"{format_bytes(b.bytes)} at {memory} offset {b.offset} until layer {b.last}"
                for memory, b in results
            ]
            yield ("its results take " if places[1:] else "its result takes ") + join(places)
        elif layers:
            yield "its result goes to an output, a state or a buffer that is in use already"
        if scratch := [(memory, b) for memory, b in begun if b.last == b.first]:
            yield f"its scratch takes {_total(scratch)}"


def _total(buffers: Sequence[tuple[str, Buffer]]) -> str:
    sizes: dict[str, int] = defaultdict(int)
    for memory, buffer in buffers:
        sizes[memory] += buffer.bytes
    return join([f"{format_bytes(size)} of {memory}" for memory, size in sizes.items()])


def _events(verb: str, clauses: Sequence[_Clause]) -> list[Event]:
    """One line for a verb, except that each reason for declining has its own."""
    steps: dict[str, list[str]] = defaultdict(list)
    for own, text, step in clauses:
        if own == verb:
            steps[text].append(step)
    texts, rest = [*steps][:_MOST_CLAUSES], len(steps) - _MOST_CLAUSES
    events = []
    for line in [[text] for text in texts] if verb == "Declined" else [texts] * bool(texts):
        named = dict.fromkeys(step for text in line for step in steps[text] if step)
        ending = [f"and {plural(rest, 'other')}"] if rest > 0 and line[-1] == texts[-1] else []
        events.append(Event(verb, "; ".join(line + ending), [*named]))
    return events
