"""`ferrule.compile`: from a model to its output folder."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import _native
from ..c7x import dload
from ..c_build.library import build_library
from ..c_build.toolchain import Toolchain, find_toolchain
from ..errors import CompileError, FolderError, ToolchainError
from ..folder.artifact import Artifact, Manifest
from ..host.environment import discard, folder_until_exit, log
from ..transform.pipeline import Hooks, Passes, join
from . import budget
from .cache import cached
from .inspection import inspection_options, name_list
from .shapes import Shapes, shape_arguments
from .source import Source, open_source
from .staging import staged

DEFAULT_TARGET = _native.DEFAULT_TARGET

_GOALS = ("speed", "ram", "flash")
# The arguments of `compile` that say what the model is, or that leave the output as it is.
_NOT_SETTINGS = {"model", "example_inputs", "dynamic_shapes", "output_dir", "cache", "progress"}


def compile(
    model: object,
    target: str = DEFAULT_TARGET,
    output_dir: str | os.PathLike[str] | None = None,
    shapes: Shapes | None = None,
    *,
    example_inputs: object = None,
    dynamic_shapes: object = None,
    cache: bool | str | os.PathLike[str] = False,
    name: str = "model",
    outputs: str | Sequence[str] = (),
    state: Mapping[str, str] | str | Sequence[str] = (),
    constants: Mapping[str, object] | str | Sequence[str] = (),
    embed_weights: bool = False,
    weights_section: str | None = None,
    max_flash: int | None = None,
    max_arena: int | None = None,
    optimize: str = "speed",
    inputs_in_arena: bool = False,
    require_integer: bool = False,
    integer_io: bool = False,
    input_type: str | None = None,
    input_layout: str | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    dsp_mode: str | None = None,
    expose_layers: bool = False,
    reference_after: str | None = None,
    disable_passes: str | Sequence[str] = (),
    disable_kernels: str | Sequence[str] = (),
    passes: Passes = (),
    dump_ir: bool | str | Sequence[str] = False,
    dump_dir: str | os.PathLike[str] | None = None,
    time_passes: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Artifact:
    """Compiles a model to C, and the C to lib0.out where the target's compiler is present.

    Args:
        model: A path (.onnx, .tflite, .pt2 or .mlir), an onnx.ModelProto, a torch.nn.Module, a
            torch.export.ExportedProgram or a ferrule.ir.Module. A dict of them by name gives the
            folder several entry points, which share their weights and their state.
        target: Such as "c_static -mcpu=x86-64-v3".
        output_dir: A new or empty folder, or an earlier output, which a failed compile leaves as it
            was. The default is a temporary folder that lasts until the process exits.
        shapes: The shapes of inputs that the model leaves open: `{"x": ((1, 4), 3, 224, 224)}`.
            A dimension's name stands for that dimension in every input: `{"batch": 1}`.
        example_inputs: For an nn.Module, the arguments of one call: a tuple, or a dict by name.
            With entry points, this and `dynamic_shapes` are dicts by entry point.
        dynamic_shapes: For an nn.Module, the sizes that vary, as `torch.export.export` takes them.
        cache: A folder, or True for ~/.cache/ferrule, in which a compile is kept for the next one
            of the same model with the same options.
        name: The prefix of every C symbol.
        outputs: The tensors to return instead of the model's outputs. What they do not need is not
            imported, so it may be unsupported.
        state: Inputs that are kept from run to run, each with the tensor that is its next value:
            `{"h": "h_next"}`. Neither is then an input or an output.
        constants: Inputs whose values are fixed, as numbers or arrays: `{"sr": 16000}`. They are
            then no longer inputs.
        embed_weights: Also write the weights as constant data, in lib1.c.
        weights_section: The linker section for that data. It implies `embed_weights`.
        max_flash: Fail if the code and the weights need more bytes than this.
        max_arena: Take the fastest schedule whose arena fits in this many bytes, or else fail.
        optimize: What to favour: "speed", "ram" or "flash".
        inputs_in_arena: Give each input a place in the arena, whose offset lib0.h states.
        require_integer: Fail if a layer of a quantised model computes in float.
        integer_io: Drop the quantise at each input and the dequantise at each output.
        input_type: Take the input as this type, such as "uint8".
        input_layout: Take the input in this layout, "nchw" or "nhwc".
        mean: Subtracted from the input, in its own units: one value, or one for each channel.
        std: Divides the input after that.
        dsp_mode: For -mcpu=c7x. "c7x_host", the default, builds lib0.out for this machine, with an
            emulated firmware. "c7x_dload" builds it for a board, if TI_CGT_C7000_PATH is set.
        expose_layers: Append each fused layer's result to the outputs.
        reference_after: Stop optimising after this step of `pipeline_steps`, and finish through the
            plain reference lowering.
        disable_passes: Steps to leave out. The name of a pass stands for all its runs.
        disable_kernels: Microkernels, such as "fr_tile_matmul_f32", to replace with plain loops.
        passes: Passes to add, each as `a_pass.before(step)` or `a_pass.after(step)`; or the path of
            a Python file that defines such a list as `passes`.
        dump_ir: Write the IR after these steps, or with True after each, into `dump_dir`.
        dump_dir: The default is `output_dir` with ".ir" appended.
        time_passes: Print the time of each step on standard error.
        progress: Called with a description of each step as it starts.
    """
    settings = {key: value for key, value in locals().items() if key not in _NOT_SETTINGS}
    if cache and (passes or dump_ir or time_passes):
        raise CompileError("a cached compile cannot take passes, dump_ir or time_passes")

    def announce(description: str) -> None:
        log.debug("%s", description)
        if progress:
            progress(description)

    pipeline = _native.preprocessing(
        None if input_type is None else _text("input_type", input_type),
        None if input_layout is None else _text("input_layout", input_layout),
        _numbers("mean", mean),
        _numbers("std", std),
    )
    pipeline.outputs = text_list("outputs", outputs)
    pipeline.state = state_arguments(state)
    pipeline.constants = constant_arguments(constants)
    pipeline.inputs_in_arena = bool(inputs_in_arena)
    pipeline.require_integer = bool(require_integer)
    pipeline.integer_io = bool(integer_io)
    if optimize not in _GOALS:
        raise CompileError(f"optimize must be one of {', '.join(_GOALS)}, not {optimize!r}")
    pipeline.optimize = optimize
    if max_arena is not None:
        pipeline.max_arena = min(max(int(max_arena), 0), sys.maxsize)
    pipeline.expose_layers = bool(expose_layers)
    pipeline.reference_after = _text("reference_after", reference_after or "")
    pipeline.disabled_steps = name_list("disable_passes", disable_passes)
    pipeline.disabled_kernels = name_list("disable_kernels", disable_kernels)
    section = _text("weights_section", weights_section or "")
    folder = _native.FolderOptions(_text("name", name), bool(embed_weights or section), section)
    shape_texts = [_text("shapes", argument) for argument in shape_arguments(shapes)]
    parsed = _native.Target(_text("target", target))
    dsp_mode = dload.choose_mode(dsp_mode, parsed.cpu)
    is_for_board = dsp_mode == dload.DLOAD
    if max_flash is not None:
        _native.check_has_flash(dsp_mode or "")
    ti_compiler = dload.find_compiler() if is_for_board else None
    toolchain = None if is_for_board else find_toolchain(parsed)
    if toolchain is None and max_flash is not None:
        raise ToolchainError(f"--max-flash needs {parsed.cross_compiler} to measure the code")

    hooks = join(passes, parsed, pipeline)

    announce("Reading the model")
    source = open_source(model, example_inputs, dynamic_shapes)
    steps = ["import", *_native.pipeline_steps(parsed, pipeline)]
    inspection = inspection_options(steps, dump_ir, dump_dir, output_dir, time_passes)

    def build(destination: Path) -> Manifest:
        with staged(destination) as staging:
            manifest = _emit(
                source,
                parsed,
                dsp_mode,
                shape_texts,
                pipeline,
                folder,
                inspection,
                hooks,
                staging,
                announce,
            )
            budget.check_arena(manifest, max_arena, source.label)
            budget.check_flash(manifest, max_flash, source.label)
            if ti_compiler:
                announce("Compiling the C with cl7x")
                dload.build_module(staging, manifest, ti_compiler)
                manifest = _record_library(staging, manifest, None)
            if toolchain:
                announce(f"Compiling the C with {toolchain.version}")
                manifest = _record_library(staging, manifest, _build(staging, manifest, toolchain))
                budget.check_flash(manifest, max_flash, source.label)
        return manifest

    if cache:
        tools = [toolchain and (toolchain.command, toolchain.version), str(ti_compiler), dsp_mode]
        return cached(
            cache,
            source,
            settings
            | {"target": [parsed.text, parsed.cpu, *tools], "constants": list(pipeline.constants)},
            build,
            output_dir,
        )
    destination = folder_until_exit() if output_dir is None else Path(output_dir)
    try:
        return Artifact(destination.absolute(), build(destination))
    except BaseException:
        if output_dir is None:
            discard(destination)
        raise


def pipeline_steps(target: str = DEFAULT_TARGET) -> list[str]:
    """The names that `reference_after` takes, in the order that the steps run."""
    return ["import", *_native.pipeline_steps(_native.Target(target), _native.PipelineOptions())]


def _text(option: str, value: object) -> str:
    if not isinstance(value, str):
        raise CompileError(f"{option} must be a string, not {type(value).__name__}")
    return value.encode(errors="backslashreplace").decode()


def text_list(option: str, values: object) -> list[str]:
    if values is None:
        return []
    return [_text(option, v) for v in (values if isinstance(values, list | tuple) else [values])]


def state_arguments(state: object) -> list[str]:
    """The forms that `compile` takes `state` in, as arguments of --state."""
    if isinstance(state, Mapping):
        return [f"{_text('state', old)}={_text('state', new)}" for old, new in state.items()]
    return text_list("state", state)


def constant_arguments(constants: object) -> list[str]:
    """The forms that `compile` takes `constants` in, as arguments of --const."""
    if not isinstance(constants, Mapping):
        return text_list("constants", constants)
    return [_text("constants", f"{name}={_as_lists(value)}") for name, value in constants.items()]


def entry_options(options: Mapping[str, Any], names: Sequence[str], entry: str) -> dict[str, Any]:
    """The options with which one of a folder's entry points would be compiled by itself."""
    scoped = {
        "shapes": shape_arguments(options.get("shapes")),
        "outputs": text_list("outputs", options.get("outputs")),
        "state": state_arguments(options.get("state")),
        "constants": constant_arguments(options.get("constants")),
    }
    dropped = () if entry == names[0] else ("input_type", "input_layout", "mean", "std")
    own = {key: value for key, value in options.items() if key not in dropped}
    return own | {key: _native.values_for(entry, names, texts) for key, texts in scoped.items()}


def _as_lists(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_as_lists(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _numbers(option: str, values: float | Sequence[float] | None) -> list[float]:
    if values is None:
        return []
    try:
        return [float(v) for v in ([values] if isinstance(values, int | float) else values)]
    except (TypeError, ValueError):
        raise CompileError(f"{option} must be finite numbers, not {values!r}") from None


def _emit(
    source: Source,
    target: _native.Target,
    dsp_mode: str | None,
    shapes: list[str],
    pipeline: _native.PipelineOptions,
    folder: _native.FolderOptions,
    inspection: _native.InspectionOptions,
    hooks: Hooks,
    staging: Path,
    announce: Callable[[str], None],
) -> Manifest:
    named: list[tuple[str | None, Source]] = [*source.entries.items()]
    models = [
        (name, bytes(x.path or b""), x.serialised(), os.fsencode(x.label), x.text is not None)
        for name, x in named or [(None, source)]
    ]
    with _writing():
        text, warnings = _native.compile(
            models,
            target,
            shapes,
            pipeline,
            folder,
            bytes(staging),
            announce,
            inspection,
            hooks,
            dsp_mode or "",
        )
    for warning in warnings:
        log.warning("%s", warning)
    return dict(json.loads(text))


def _build(staging: Path, manifest: Manifest, toolchain: Toolchain) -> _native.LibraryFacts:
    footprint = build_library(staging, manifest, toolchain)
    return _native.LibraryFacts(
        toolchain.version, toolchain.architecture, footprint.code_bytes, footprint.stack_bytes
    )


def _record_library(
    staging: Path, manifest: Manifest, facts: _native.LibraryFacts | None
) -> Manifest:
    with _writing():
        return dict(json.loads(_native.record_library(bytes(staging), json.dumps(manifest), facts)))


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    """Hands a failure to write to `staged`, which reports it against the user's folder."""
    try:
        yield
    except FolderError as error:
        raise OSError(str(error)) from None
