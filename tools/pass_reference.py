"""Writes docs/passes.md and docs/passes/ from the passes' definitions, tests and pipelines.

usage: python tools/pass_reference.py     (after a build, with ferrule importable)
"""

import json
import re
import shlex
import subprocess
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ferrule import _native, transform
from ferrule.transform.names import step_name

ROOT = Path(__file__).resolve().parents[1]
_BUILD = ROOT / "build"
_OPT = _BUILD / "bin" / "ferrule-opt"
_NOTICE = "<!-- Written by tools/pass_reference.py. Edit the pass's Passes.td or test instead. -->"
_MOST_EXAMPLE_WORDS = 170
"""Of the IR before and after. A pass that has a Python name always gets an example."""

_STAGES = {
    "graph/fold": "Folding passes",
    "graph/quantize": "Quantisation passes",
    "graph/products": "Product passes",
    "graph/layout": "Layout passes",
    "graph/fuse": "Fusion passes",
    "target/c7x": "C7x passes",
    "loop/bufferize": "Buffer passes",
    "loop/dma": "Fast memory passes",
    "loop/tile": "Tiling passes",
    "loop/legalize": "Type and intrinsic passes",
    "loop/storage": "Storage passes",
    "loop/threads": "Host and device passes",
    "loop/simplify": "Simplification passes",
    "loop/abi": "Calling convention passes",
    "analysis": "Checks",
}
_DSPS = ("c7x", "c7x -mmalib=1")
_CPUS = tuple(target.cpu for target in _native.Target.all() if target.cpu not in _DSPS)
_MICROCONTROLLERS = frozenset(target.cpu for target in _native.Target.all() if target.bare_metal)
_SPECIAL_PLACES = {
    _MICROCONTROLLERS: "Microcontrollers, and any CPU with `--optimize ram` or `--max-arena`",
    frozenset(_CPUS) - _MICROCONTROLLERS: "CPU targets but microcontrollers",
}
_ATTRIBUTES = ("-packed-api=1", "-skip-runtime-checks=1")
_OPTIONS = {
    "input preprocessing": ("input_type", "u8"),
    "`--integer-io`": ("integer_io", True),
    "`check --per-layer`": ("expose_layers", True),
}
_OUTSIDE_THE_LIST = {"verify-sources": "As a check, after every step"}

IDLE_ON_IMPORTED_MODELS = {
    "only check the IR": ("verify-sources", "verify-storage", "verify-memory"),
    "rewrite arithmetic on narrow floats, which the importer has already put in f32": (
        "bf16-compute-legalize",
        "fp16-compute-legalize",
        "fp8-compute-legalize",
    ),
    "lower allocations with a layout, and calls through TVM FFI": (
        "lower-tensor-layouts",
        "lower-tvm-builtin",
    ),
    "needs a stack buffer that is only used in whole vectors": ("pointer-value-type-rewrite",),
}
"""Each reason, with its passes. test/compiler/test_pass_reference.py measures the claim."""

_IDLE_INTRODUCTION = """\
These run in every compile, as checks or for [loop IR](loop-ir.md) that you wrote. The list is
measured, not proved: `history.json` recorded no change by them for any of onnx's passing node cases
on `generic`, or for 28 whole models (float and quantised networks, and random graphs) on six
x86-64, Arm and C7x targets. A test repeats that on a few models.
"""

_INTRODUCTION = """\
Each pass has one name in `ferrule-opt`, `--dump-ir`, `--disable-pass` and `FERRULE_LOG`.
[`ferrule.transform`](python-passes.md) runs any of them as `BuiltinPass(name, **options)`, and has
a factory for those with a Python name. `ferrule.pipeline_steps(target)` gives their order, and
[Architecture](architecture.md) defines the terms.

A pass *needs* those that must have run before it, where the IR gives them work. It *follows*
those that it can do without, but that should come first.

An example is the first case of the pass's test, with the output that the pass gives today. A long
one is only linked.
"""


@dataclass(frozen=True)
class Definition:
    name: str
    summary: str
    description: str
    options: list[dict[str, Any]]
    needs: list[str]
    follows: list[str]


def _definitions(file: Path) -> list[Definition]:
    cache = (_BUILD / "CMakeCache.txt").read_text()
    llvm = Path(re.findall(r"^MLIR_DIR:\w+=(.*)", cache, re.MULTILINE)[0]).parents[2]
    includes = [f"-I{llvm / 'include'}", f"-I{ROOT / 'compiler'}"]
    command = [str(llvm / "bin" / "llvm-tblgen"), "--dump-json", *includes, str(file)]
    records = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    passes = [records[name] for name in records["!instanceof"]["PassBase"]]
    return [
        Definition(
            record["argument"],
            record["summary"],
            textwrap.dedent(record["description"]).strip(),
            [records[option["def"]] for option in record["options"]],
            record["needs"],
            record["follows"],
        )
        for record in sorted(passes, key=lambda r: int(r["!locs"][0].rpartition(":")[2]))
    ]


def _steps(cpu: str, **settings: object) -> list[str]:
    options = _native.PipelineOptions()
    for key, value in settings.items():
        setattr(options, key, value)
    return _native.pipeline_steps(_native.Target(f"c_static -mcpu={cpu}"), options)


class _Pipelines:
    """Where each pass runs, found by asking the compiler for its steps."""

    def __init__(self) -> None:
        self.targets = {cpu: _steps(cpu) for cpu in (*_CPUS, *_DSPS)}
        self.options = {
            **{f"`{text}`": _steps(f"generic {text}") for text in _ATTRIBUTES},
            **{text: _steps("generic", **{key: v}) for text, (key, v) in _OPTIONS.items()},
        }
        self.options[f"`{' '.join(_ATTRIBUTES)}`"] = _steps(f"generic {' '.join(_ATTRIBUTES)}")
        listed = _opt("", ["--ferrule-reference", "--dump-pass-pipeline"]).stderr
        self.reference = set(re.findall(r"[\w-]+", re.sub(r"{.*?}", "", listed)))

    def where(self, name: str) -> str:
        cpus = [cpu for cpu, steps in self.targets.items() if name in steps]
        if (text := _SPECIAL_PLACES.get(frozenset(cpus))) is not None:
            return text
        groups = {(*_CPUS, *_DSPS): "Every target", _CPUS: "CPU targets", _DSPS: "`c7x`"}
        for members, group in sorted(groups.items(), key=lambda item: len(item[0])):
            rest = [f"`{cpu}`" for cpu in members if cpu not in cpus]
            if set(cpus) <= set(members) and len(rest) < len(cpus):
                return f"{group} but {' and '.join(rest)}" if rest else group
        if cpus:
            return ", ".join(f"`{cpu}`" for cpu in cpus)
        for option, steps in self.options.items():
            if name in steps:
                return f"With {option}"
        return _OUTSIDE_THE_LIST.get(name, "Only where you add it")

    def sentence(self, name: str) -> str:
        text = self.where(name)
        for steps in (*self.targets.values(), *self.options.values()):
            if name in steps:
                earlier = dict(zip(steps, ["import", *steps], strict=False))
                runs = [step for step in steps if step.partition(".")[0] == name]
                text += ", after " + " and again after ".join(f"`{earlier[s]}`" for s in runs)
                break
        if any(name in names for names in IDLE_ON_IMPORTED_MODELS.values()):
            text += ". It never changes an imported model"
        return text + (". The reference lowering runs it too." if name in self.reference else ".")


def _opt(text: str, flags: list[str]) -> subprocess.CompletedProcess[str]:
    command = [str(_OPT), "--mlir-disable-threading", *flags]
    return subprocess.run(command, input=text, capture_output=True, text=True)


def _first_case(test: str) -> str:
    """Cases are split by a marker, or else are the functions of the file."""
    case, marker, _ = test.partition("\n// -----")
    code = "\n".join(line for line in case.split("\n") if not line.lstrip().startswith("//"))
    if not marker and case.count("CHECK-LABEL") > 1:
        code = "".join(code.partition("\n}\n")[:2])
    for line, alias in re.findall(r"^(([#!]\w+) = .*\n)", code, re.MULTILINE):
        if len(re.findall(rf"{alias}\b", code)) == 1:
            code = code.replace(line, "")
    return re.sub(r"\n{3,}", "\n\n", code).strip()


def _unwrapped(module: str) -> str:
    body = re.search(r"^module {\n(.*)^}\n", module, re.DOTALL | re.MULTILINE)
    return (module.replace(body[0], textwrap.dedent(body[1])) if body else module).strip()


def _example(name: str, is_required: bool) -> Iterator[str]:
    tests = {file: file.read_text() for file in sorted(ROOT.glob("test/compiler/**/*.mlir"))}
    links = {file: f"[`{file.name}`](../../{file.relative_to(ROOT)})" for file in tests}
    own = next((file for file in tests if file.stem == name), None)
    if own is None:
        running = [f for f in tests if re.search(rf"RUN:.* --{name}[ =]", tests[f])]
        if running:
            yield f"Tested in {', '.join(links[file] for file in running)}."
        return
    words = shlex.split(re.findall(r"RUN: (?:not )?ferrule-opt ([^|\n]*)", tests[own])[0])
    harness = ("--split-input-file", "--verify-diagnostics")
    flags = [word for word in words if word.startswith("--") and word not in harness]
    case = _first_case(tests[own])
    result = _opt(case, flags)
    errors = "\n".join(re.findall(r"^<stdin>:[\d:]+ ((?:error|note): .*)", result.stderr, re.M))
    output = _unwrapped(result.stdout) if result.returncode == 0 else errors
    if len(f"{case} {output}".split()) > _MOST_EXAMPLE_WORDS and not is_required:
        yield f"Examples are in {links[own]}."
        return
    yield f"From {links[own]}:"
    yield f"```mlir\n{case}\n```"
    command = f"`ferrule-opt {shlex.join(flags)}`"
    if output == _unwrapped(_opt(case, []).stdout):
        yield f"{command} accepts it, and changes nothing."
    else:
        yield f"{command} gives:"
        yield f"```{'mlir' if result.returncode == 0 else ''}\n{output}\n```"


def _section(definition: Definition, factory: str | None, pipelines: _Pipelines) -> Iterator[str]:
    yield f"## {definition.name}"
    yield f"{definition.summary}.\n{definition.description}".strip()
    python = f"\n- Python: `ferrule.transform.{factory}`" if factory else ""
    order = "".join(
        f"\n- {label}: {', '.join(f'`{name}`' for name in names)}"
        for label, names in (("Needs", definition.needs), ("Follows", definition.follows))
        if names
    )
    yield f"- Runs: {pipelines.sentence(definition.name)}{order}{python}"
    if definition.options:
        rows = (
            f"| `{o['argument']}` | {o['defaultValue'].strip(chr(34))} | {o['description']} |"
            for o in definition.options
        )
        yield "\n".join(["| Option | Default | Meaning |", "|---|---|---|", *rows])
    yield from _example(definition.name, is_required=factory is not None)


def pages() -> dict[Path, str]:
    pipelines = _Pipelines()
    factories = {step_name(name): name for name in transform.__all__}
    compiler = ROOT / "compiler"
    found = {str(f.parent.relative_to(compiler)): f for f in sorted(compiler.rglob("Passes.td"))}
    index, written = ["# Pass reference", _NOTICE, _INTRODUCTION.strip()], {}
    for stage in dict.fromkeys((*(stage for stage in _STAGES if stage in found), *found)):
        title = _STAGES.get(stage, f"{stage.capitalize()} passes")
        file_name = f"{Path(stage).name}.md"
        page = [f"# {title}", _NOTICE, f"Those of `compiler/{stage}`. [All passes](../passes.md)."]
        rows = ["| Pass | Job |", "|---|---|"]
        for definition in _definitions(found[stage]):
            name = definition.name
            page += _section(definition, factories.get(name), pipelines)
            python = f" (`{factories[name]}`)" if name in factories else ""
            link = f"[`{name}`](passes/{file_name}#{name})"
            rows.append(f"| {link}{python} | {definition.summary} |")
        index += [f"## {title}", "\n".join(rows)]
        written[ROOT / "docs" / "passes" / file_name] = page
    idle = (
        f"- {', '.join(f'`{name}`' for name in names)} {reason}."
        for reason, names in IDLE_ON_IMPORTED_MODELS.items()
    )
    index += ["## Passes that never change an imported model", _IDLE_INTRODUCTION.strip()]
    written[ROOT / "docs" / "passes.md"] = [*index, "\n".join(idle)]
    return {file: "\n\n".join(parts) + "\n" for file, parts in written.items()}


def main() -> None:
    current = pages()
    for file in set((ROOT / "docs" / "passes").glob("*.md")) - set(current):
        file.unlink()
    for file, text in current.items():
        file.parent.mkdir(exist_ok=True)
        file.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
