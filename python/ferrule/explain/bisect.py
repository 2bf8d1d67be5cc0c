"""Finds the step or the kernel that makes a model's output wrong.

The model is first cut down to a few nodes that are still wrong, because the plain loops that run
the IR after a step are slow. What is found there is then confirmed on the whole model.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ..check import frameworks
from ..check.verdicts import Outcome
from ..driver.inspection import name_list
from ..driver.source import Source
from ..errors import CompileError, Error, InternalError
from ..folder.artifact import Artifact
from ..folder.interface import Interface
from ..host.environment import log
from ..units import plural
from .history import History
from .listing import FILE
from .slicing import Samples, Slicer, first_true, shrink
from .trial import Subject

_INTERFACE_OPTIONS = ("input_type", "input_layout", "mean", "std", "integer_io")
_INTERFACE_STEPS = ("import", "fold-preprocessing", "drop-boundary-qdq")
_KERNEL_CALL = re.compile(r"\b(fr_tile_\w+)\(")

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Culprit:
    kind: Literal["import", "pass", "kernel", "target"]
    """`target` is what is left when the IR is right and no single microkernel is to blame."""
    name: str
    last_good: str = ""
    """The last step after which the IR is right."""


@dataclass(frozen=True)
class Finding:
    symptom: str
    culprit: Culprit
    subject: Subject
    """The smallest model found that shows the fault."""
    artifact: Artifact
    """`subject`, compiled with every pass and kernel."""


def bisect(
    source: Source,
    options: Mapping[str, Any],
    load_samples: Callable[[Interface], Samples] | None = None,
    progress: Progress = lambda _: None,
    inconclusive: Callable[[str], None] = lambda _: None,
) -> Finding | None:
    """None if nothing is wrong. If the inputs could not tell, `inconclusive` is told why."""
    progress("Checking the whole model")
    whole = Subject(source, options)
    artifact = whole.compile()
    if load_samples:
        whole.samples = load_samples(Interface(artifact.manifest))
    else:
        whole.draw_samples(artifact)
    verdict = whole.examine(artifact)
    if verdict.outcome == Outcome.INCONCLUSIVE:
        inconclusive(verdict.detail)
    if verdict.outcome != Outcome.FAIL:
        return None
    _keep_one_sample(whole, artifact, verdict.sample)

    if part := _smallest_wrong_slice(whole, progress):
        compiled = part.compile()
        culprit = _find_culprit(part, compiled, progress)
        progress("Confirming it on the whole model")
        if _is_confirmed(culprit, whole):
            return Finding(verdict.detail, culprit, part, compiled)
    return Finding(verdict.detail, _find_culprit(whole, artifact, progress), whole, artifact)


def _keep_one_sample(subject: Subject, artifact: Artifact, index: int) -> None:
    """Drops every sample but number `index`, unless the fault shows only with the others."""
    samples = subject.samples
    subject.samples = samples[index : index + 1]
    if len(samples) > 1 and subject.judge(artifact).passed:
        subject.samples = samples


def _smallest_wrong_slice(whole: Subject, progress: Progress) -> Subject | None:
    is_onnx = not (whole.source.is_mlir or whole.source.is_tflite)
    if not is_onnx or any(whole.options.get(key) for key in _INTERFACE_OPTIONS):
        return None
    label = whole.source.label
    try:
        slicer = Slicer(frameworks.load_onnx(whole.source), whole.samples, label)
    except (Error, ValueError, KeyError) as error:  # Sequences and unsorted nodes cannot be cut.
        log.debug("the model cannot be cut: %s", error)
        return None
    options = {key: value for key, value in whole.options.items() if key != "shapes"}
    wrong: dict[tuple[int, int], Subject] = {}

    def fails(first: int, last: int) -> bool:
        begin, end = slicer.cuts[first], slicer.cuts[last]
        progress(f"Trying {plural(end - begin, 'node')} alone, from node {begin}")
        try:
            model, samples = slicer.slice(begin, end)
            source = Source(label, proto=model)
            part = Subject(source, options, samples, whole.is_drawn, whole.is_thorough)
            if part.is_wrong():
                wrong[first, last] = part
        except (Error, KeyError) as error:  # For example, a shape has become an input.
            log.debug("nodes %d to %d do not stand alone: %s", begin, end, error)
        return (first, last) in wrong

    return wrong.get(shrink(len(slicer.cuts) - 1, fails))


def _find_culprit(subject: Subject, artifact: Artifact, progress: Progress) -> Culprit:
    steps = [step.name for step in History(artifact).steps]
    # Start at the last of `_INTERFACE_STEPS`: the samples do not fit the inputs of earlier IR.
    steps = steps[max(i for i, name in enumerate(steps) if name in _INTERFACE_STEPS) :]

    @functools.cache
    def is_wrong_after(index: int) -> bool:
        progress(f"Running the IR after {steps[index]}")
        return subject.is_wrong(reference_after=steps[index])

    if not is_wrong_after(len(steps) - 1):
        for kernel in kernels_in(artifact):
            progress(f"Running without {kernel}")
            if not _is_wrong_without(subject, "disable_kernels", kernel):
                return Culprit("kernel", kernel, steps[-1])
        return Culprit("target", "", steps[-1])
    index = first_true(-1, len(steps) - 1, is_wrong_after)
    return Culprit("pass", steps[index], steps[index - 1]) if index else Culprit("import", steps[0])


def _is_wrong_without(subject: Subject, option: str, name: str) -> bool:
    disabled = name_list(option, subject.options.get(option, []))
    return subject.is_wrong(**{option: [*disabled, name]})


def _is_confirmed(culprit: Culprit, whole: Subject) -> bool:
    if culprit.kind == "kernel":
        return not _is_wrong_without(whole, "disable_kernels", culprit.name)
    # Try disabling the pass first, since optimised code runs far faster than the reference
    # lowering's plain loops. A pass that cannot be disabled raises an error.
    with contextlib.suppress(CompileError, InternalError):
        if culprit.kind == "pass" and not _is_wrong_without(whole, "disable_passes", culprit.name):
            return True
    if culprit.last_good and whole.is_wrong(reference_after=culprit.last_good):
        return False
    return not culprit.name or whole.is_wrong(reference_after=culprit.name)


def kernels_in(artifact: Artifact) -> list[str]:
    code = (artifact.path / FILE).read_text(encoding="utf-8", errors="replace")
    return list(dict.fromkeys(_KERNEL_CALL.findall(code)))
