"""`ferrule check`: compiles a model, runs it, and compares it with its source framework."""

import argparse
import functools
from collections.abc import Iterator
from typing import Any

from ..check.verdicts import Outcome, Report
from ..driver.compiler import compile, entry_options
from ..driver.source import Source, open_source
from ..errors import InputError
from ..folder.artifact import Artifact
from ..folder.interface import Interface
from ..tensors.files import Array
from ..units import plural
from .options import (
    add_command,
    add_input_option,
    add_model_options,
    add_models_argument,
    add_threads_option,
    given_models,
    model_options,
    positive,
)
from .progress import Progress
from .run import load_inputs
from .table import format_table, printable

MISMATCH = 1
INCONCLUSIVE = 3

_STATUS = {Outcome.PASS: 0, Outcome.FAIL: MISMATCH, Outcome.INCONCLUSIVE: INCONCLUSIVE}
_WORDS = {Outcome.PASS: "ok", Outcome.FAIL: "MISMATCH", Outcome.INCONCLUSIVE: "untested"}

_EXAMPLES = """\
  ferrule check model.onnx
  ferrule check model_int8.onnx --float-model model.onnx --input photo.npy
  ferrule check model.onnx --target 'c_static -mcpu=cortex-a53'
"""


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "check",
        "compile a model and compare its results with the source framework's",
        "Compile a model, run it, and compare it with ONNX Runtime (.onnx), PyTorch (.pt2), "
        "TensorFlow Lite Micro (.tflite, bit for bit where it is quantised) or the "
        "reference lowering (.mlir); an f64 evaluation settles any dispute. Each part of an output "
        "may be off by 1e-3 of its own scale. A quantised model is judged layer by layer, and its "
        "loss from the float model is shown. A mismatch exits with 1, and inputs that cannot tell "
        "right from wrong with 3. A model for another processor runs under QEMU.",
        _EXAMPLES,
        handler=_check,
    )
    add_models_argument(parser)
    parser.add_argument("--entry", metavar="NAME", help="check only this one of the entry points")
    add_input_option(parser, "one set of inputs (default: several random ones)")
    parser.add_argument(
        "--samples",
        metavar="N",
        type=positive(int),
        help="how many inputs to draw (default: 8, and more to reach branches and tables' rows)",
    )
    parser.add_argument("--seed", type=_seed, default=0, help="for those inputs (default: 0)")
    parser.add_argument(
        "--float-model",
        metavar="FILE",
        help="what a quantised MODEL was made from (default: MODEL without its activations' "
        "rounding)",
    )
    parser.add_argument(
        "--per-layer",
        action="store_true",
        help="also show, for each layer, the loss due to quantisation and the compiler's own error",
    )
    add_threads_option(parser)
    add_model_options(parser)


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number")
    return int(text)


def _check(arguments: argparse.Namespace) -> int:
    from ..check.draws import with_fixed_draws

    options = model_options(arguments)
    with Progress() as progress:
        progress("Reading the model")
        given = open_source(given_models(arguments.models))
        source = given if given.entries else with_fixed_draws(given)
        if source.entries and not arguments.entry and (arguments.input or arguments.float_model):
            raise InputError("--input and --float-model are for one entry point; add --entry")
        float_model = open_source(arguments.float_model) if arguments.float_model else None
        folder = compile(source, progress=progress, **options)
    if source is not given:
        print("The random operators are not tested: both sides have the same draws in their place.")
    outcomes = []
    # Each entry point starts from the state that those before it have left.
    states: dict[str, Array] = {}
    for name in [arguments.entry] if arguments.entry else folder.entry_points:
        artifact, own = folder.entry(name), source.entries.get(name, source)
        chosen = entry_options(options, folder.entry_points, name) if source.entries else options
        outcomes.append(_check_entry(arguments, artifact, own, float_model, chosen, states))
    return _STATUS[max(outcomes)]


def _check_entry(
    arguments: argparse.Namespace,
    artifact: Artifact,
    source: Source,
    float_model: Source | None,
    options: dict[str, Any],
    states: dict[str, Array],
) -> Outcome:
    """Starts from `states`, and leaves there the values that they have afterwards."""
    # These import onnx, which the other commands can do without.
    from ..check.judge import Judge
    from ..check.running import Samples, Step, run_samples
    from ..check.standard import find_standard
    from .per_layer import per_layer_table

    with Progress() as progress:
        progress("Loading the reference")
        interface = Interface(artifact.manifest)
        judge = Judge(find_standard(source, options, float_model, interface))
        start = judge.standard.start_from(states)
        progress(f"Running {judge.standard.name}")
        if arguments.input:
            judge.take_sample(load_inputs(arguments.input, interface), artifact.manifest)
        else:
            judge.draw_samples(artifact.manifest, arguments.samples, arguments.seed)

        @functools.cache
        def expose(**changes: Any) -> Artifact:
            progress("Judging each layer")
            # Exposed layers stay whole, so the limit on the arena is not theirs to meet.
            changes["max_arena"] = None
            return compile(source, expose_layers=True, **options | changes)

        def run(build: Artifact, samples: Samples) -> Iterator[Step]:
            for step in run_samples(build, samples, arguments.threads, start):
                if build is artifact:
                    states.update(
                        {
                            name: step.states[name]
                            for name in step.states.keys() & judge.standard.zero_states
                        }
                    )
                yield step

        progress("Running")
        report = judge.judge(artifact, expose, run)
        if arguments.per_layer:
            layers = per_layer_table(
                source, float_model, judge.standard, interface, judge.samples, expose(), run
            )

    if arguments.per_layer:
        print(f"{layers}\n")
    print(_table(report))
    is_measured = judge.standard.run_float is not None
    if is_measured and not arguments.input:
        print("The loss is on made-up inputs; for the true loss, add --input.")
    if is_measured and not float_model:
        print("It leaves out the weights' rounding and all clipping; for those, add --float-model.")
    scope = f"{judge.standard.name} on {plural(len(judge.samples), 'input')}"
    print(
        _conclusion(report, printable(source.label), f"{scope}, for {artifact.manifest['target']}")
    )
    return report.worst.outcome


def _table(report: Report) -> str:
    findings = [("(layers)", report.layers)] if report.layers else []
    if not report.layers or report.layers.outcome != Outcome.FAIL:
        findings += report.outputs
    rows = [(name, _WORDS[finding.outcome], finding.detail) for name, finding in findings]
    rows += [(x.output, "LARGE LOSS" if x.is_large else "loss", x.detail) for x in report.losses]
    if report.worst.outcome != Outcome.FAIL:
        rows += [
            ("(reach)", "note" if x.outcome == Outcome.PASS else _WORDS[x.outcome], x.detail)
            for x in report.unreached
        ]
    return format_table(rows, indent=2)


def _conclusion(report: Report, model: str, scope: str) -> str:
    if report.worst.outcome == Outcome.FAIL:
        return f"FAIL: {model} does not match {scope}"
    if report.worst.outcome == Outcome.INCONCLUSIVE:
        advice = (
            "Pass a real input that reaches what is untested with --input FILE."
            if any(finding.outcome == Outcome.INCONCLUSIVE for finding in report.unreached)
            else "Pass a real input that gives varied outputs with --input FILE, or check the "
            "tensors before those outputs with --outputs NAME."
        )
        return (
            f"INCONCLUSIVE: right could not be told from wrong for {model}, against {scope}\n"
            + advice
        )
    if any(loss.is_large for loss in report.losses):
        return (
            f"PASS with a LARGE LOSS: {model} matches {scope}, but on these it is far from the "
            "float model; --per-layer shows where"
        )
    return f"PASS: {model} matches {scope}"
