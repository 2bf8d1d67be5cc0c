"""Puts each change to the IR into a sentence, for `why --all`, `report` and `bisect`."""

from collections import Counter
from collections.abc import Sequence

from ..units import plural
from .history import MUTATION_KINDS, History, Mutation, Op, Sources, Step

_MOST_NAMES = 4


def join(parts: Sequence[str], most: int = _MOST_NAMES) -> str:
    if len(parts) > most + 1:
        parts = [*parts[:most], f"{len(parts) - most} more"]
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def name_sources(history: History, sources: Sources, most: int = _MOST_NAMES) -> str:
    return join([history.sources[source].label for source in sources], most)


def _name_ops(ops: Sequence[Op]) -> str:
    counts = Counter(op.name for op in ops)
    return join([name if n == 1 else f"{name} (x{n})" for name, n in counts.items()])


def describe(history: History, mutation: Mutation) -> str:
    """What a step did, to follow its name: `fused nn.conv and linalg.generic into nn.conv`."""
    before, after = _name_ops(mutation.before), _name_ops(mutation.after)
    if not before:
        return f"created {after}"
    if mutation.kind == "erased":
        return f"erased {before}"
    if mutation.kind == "moved":
        return f"moved {before}"
    if mutation.kind == "modified":
        return f"changed the {join(mutation.detail.split(', '))} of {before}"
    if not after:
        return f"replaced {before} with inner code"
    if mutation.kind == "fused" and len({op.sources for op in mutation.before}) > 1:
        parts = (
            f"{op.name} ({name_sources(history, op.sources, 1)})" if op.sources else op.name
            for op in mutation.before
        )
        return f"fused {join(list(dict.fromkeys(parts)))} into {after}"
    if mutation.kind == "fused" and len(mutation.before) > 1:
        return f"fused {before} into {after}"
    if before == after:
        return f"rewrote {before}"
    return f"{'split' if len(mutation.after) > 1 else 'turned'} {before} into {after}"


def mutations_of(step: Step, sources: set[int]) -> list[Mutation]:
    """The mutations of `step` that touch `sources`, in the order of `MUTATION_KINDS`."""
    found = (mutation for mutation in step.mutations if not sources.isdisjoint(mutation.sources))
    return sorted(found, key=lambda mutation: MUTATION_KINDS.index(mutation.kind))


def tell(history: History, step: Step, sources: set[int], most: int | None = None) -> list[str]:
    """What `step` did to `sources`, with at most `most` sentences about its mutations."""
    counts = Counter(describe(history, mutation) for mutation in mutations_of(step, sources))
    said = [text if n == 1 else f"{text} ({n} times)" for text, n in counts.items()][:most]
    inner = sum(count for own, count in step.inner if not sources.isdisjoint(own))
    if inner and not said:
        said.append(f"made {plural(inner, 'change')} to its loops and arithmetic")
    for verb, notes in (("decided", step.decisions), ("declined", step.declines)):
        texts = (text for own, text in notes if not sources.isdisjoint(own))
        said += [f"{verb}: {text}" for text in dict.fromkeys(texts)]
    if removed := tuple(sorted(step.removed & sources)):
        said.append(f"removed the last trace of {name_sources(history, removed)}")
    return said
