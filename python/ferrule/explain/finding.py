"""Says what `bisect` found, and writes its reproducer."""

import shlex
import shutil
from collections import Counter
from pathlib import Path

from ..check import frameworks
from ..errors import FolderError
from ..folder.interface import Interface
from ..tensors.files import write_npz
from ..tensors.onnx_files import save_model
from .bisect import Finding
from .history import History, Sources
from .listing import Listing
from .sentences import describe, join, mutations_of

README = "README.txt"
_FIRST_LINE = "Written by `ferrule bisect`."
_MOST_SHOWN = 4
_FLAGS = {"shapes": "--shape", "constants": "--const", "disable_passes": "--disable-pass"}
_FLAGS |= {"disable_kernels": "--disable-kernel"}


def describe_finding(finding: Finding) -> list[str]:
    culprit, history = finding.culprit, History(finding.artifact)
    lines = [f"The output is wrong: {finding.symptom}."]
    sources: Sources = tuple(s for s, source in enumerate(history.sources) if source.op)
    if culprit.kind == "pass":
        lines += [
            f"Bad rewrite: the IR is right after {culprit.last_good}, and wrong a step later.",
            f"Guilty pass: {culprit.name}",
        ]
        step = next(step for step in history.steps if step.name == culprit.name)
        mutations = mutations_of(step, set(range(len(history.sources))))
        for mutation in mutations[:_MOST_SHOWN]:
            lines.append(f"  It {describe(history, mutation)}:")
            lines += [f"    - {op.text}" for op in mutation.before[:_MOST_SHOWN]]
            lines += [f"    + {op.text}" for op in mutation.after[:_MOST_SHOWN]]
        inner = sum(count for _, count in step.inner)
        if rest := inner + len(mutations[_MOST_SHOWN:]):
            lines.append(f"  Changes not shown here, but in the reproducer's .diff: {rest}")
        touched = Counter(s for mutation in mutations for s in mutation.sources)
        touched.update(s for own, _ in step.inner for s in own)
        sources = tuple(s for s, _ in touched.most_common() if history.sources[s].op) or sources
    elif culprit.kind == "kernel":
        lines += [
            "Bad kernel: the IR is right after every pass, and so is the C with this kernel's "
            "tiles as plain loops.",
            f"Guilty kernel: {culprit.name}",
        ]
        listing = Listing(finding.artifact, history)
        calls = (own for n, own in listing.sources.items() if culprit.name in listing.lines[n - 1])
        sources = tuple(dict.fromkeys(s for own in calls for s in own)) or sources
    elif culprit.kind == "target":
        kernels = dict.fromkeys(layer["kernel"] for layer in finding.artifact.manifest["layers"])
        lines += [
            "Bad kernel: the IR is right after every pass, and no single microkernel is to blame.",
            f"Suspects: the target's code for {join(list(kernels))}, and the C compiler",
        ]
    else:
        lines += [
            f"The IR is wrong from the start, after {culprit.name}.",
            f"Suspects: the importer, the reference lowering, and {finding.subject.oracle.name}",
        ]
    named = [history.sources[s] for s in sources]
    nodes = [str(source) for source in named if source.op not in ("input", "output")]
    return [*lines, f"Source: {join(nodes, 2 * _MOST_SHOWN)}"] if nodes else lines


def check_destination(folder: Path) -> None:
    try:
        if not folder.exists() or not any(folder.iterdir()):
            return
        if (folder / README).read_text(errors="replace").startswith(_FIRST_LINE):
            return
    except OSError:
        pass
    raise FolderError(f"{folder}: is not an earlier reproducer; choose a new or an empty folder")


def write_reproducer(finding: Finding, folder: Path, report: str) -> str:
    """Returns the `ferrule check` command that shows the fault when it is run in `folder`."""
    subject, culprit = finding.subject, finding.culprit
    model = "model.mlir" if subject.source.is_mlir else "model.onnx"
    if subject.source.is_tflite:
        model = "model.tflite"
    command = ["ferrule", "check", model, "--input", "inputs.npz"]
    for key, value in subject.options.items():
        flag = _FLAGS.get(key, f"--{key.replace('_', '-')}")
        if key in ("mean", "std"):
            value = ",".join(map(str, value))
        for item in value if isinstance(value, list) else [value]:
            command.append(flag if item is True else f"{flag}={item}")
    text = f"{_FIRST_LINE}\n\n{report}\n\nThis fails:\n  {shlex.join(command)}\n"
    if culprit.last_good:
        cure = ["--reference-after", culprit.last_good]
        text += f"This passes:\n  {shlex.join(command + cure)}\n"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / README).write_text(text, encoding="utf-8")
        if subject.source.text is not None:
            (folder / model).write_bytes(subject.source.text)
        elif subject.source.path and model != "model.onnx":
            (folder / model).write_bytes(subject.source.path.read_bytes())
        else:
            save_model(frameworks.load_onnx(subject.source), folder / model)
        names = (info.name for info in Interface(finding.artifact.manifest).inputs)
        write_npz(folder / "inputs.npz", dict(zip(names, subject.samples[0], strict=True)))
        shutil.copyfile(finding.artifact.path / "lib0.c", folder / "lib0.c")
    except OSError as error:
        raise FolderError(f"{folder}: cannot write the reproducer: {error.strerror}") from None
    dumped = culprit.name if culprit.kind in ("pass", "import") else culprit.last_good
    subject.compile(dump_ir=dumped, dump_dir=folder, reference_after=dumped)
    return shlex.join(command)
