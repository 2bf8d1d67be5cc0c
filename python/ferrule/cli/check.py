"""`ferrule check`: compiles a model, runs it, and compares it with its source framework."""

import argparse
from typing import Any

from ..compiler import compile
from ..emulation import open_machine
from ..source import open_source
from ..units import plural
from .options import (
    add_command,
    add_input_option,
    add_model_options,
    add_threads_option,
    model_options,
    positive,
)
from .progress import Progress
from .run import load_inputs
from .table import format_table, printable

MISMATCH = 1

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
        "Compile a model, run it, and compare it with ONNX Runtime (.onnx), PyTorch (.pt2) or the "
        "reference lowering (.mlir). A float output may be off by 1e-3 of its largest magnitude. A "
        "quantised one may be 1.2 times as far from the float model as the Q/DQ graph is. A "
        "mismatch exits with 1. A model for another processor runs under QEMU.",
        _EXAMPLES,
        handler=_check,
    )
    parser.add_argument("model", metavar="MODEL", help="an .onnx, .pt2 or .mlir file")
    add_input_option(parser, "one set of inputs (default: several random ones)")
    parser.add_argument(
        "--samples",
        metavar="N",
        type=positive(int),
        help="how many random inputs (default: 3, or 8 for a quantised model)",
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
    # These import onnx, which the other commands can do without.
    from ..checking import find_oracle
    from .per_layer import per_layer_table

    options = model_options(arguments)
    with Progress() as progress:
        progress("Reading the model")
        source = open_source(arguments.model)
        float_model = open_source(arguments.float_model) if arguments.float_model else None
        artifact = compile(source, progress=progress, **options)
        progress("Loading the reference")
        oracle = find_oracle(source, options, float_model)
        progress("Running")
        with open_machine(artifact, arguments.threads) as machine:
            interface = machine.interface
            if arguments.input:
                samples = [load_inputs(arguments.input, interface)]
            else:
                samples = oracle.random_samples(interface, arguments.samples, arguments.seed)
            results = [machine.run(sample) for sample in samples]
        progress(f"Running {oracle.name}")
        verdicts = oracle.judge(interface, samples, results)
        if arguments.per_layer:
            progress("Comparing each layer")
            layers = per_layer_table(source, float_model, options, samples)

    if arguments.per_layer:
        print(f"{layers}\n")
        if oracle.run_float and not arguments.input:
            print("Random inputs overflow the calibrated ranges; for the true loss, add --input.\n")
    rows = [
        (info.name, "ok" if verdict.passed else "MISMATCH", verdict.detail)
        for info, verdict in zip(interface.outputs, verdicts, strict=True)
    ]
    passed = all(verdict.passed for verdict in verdicts)
    print(format_table(rows, indent=2))
    print(
        f"{'PASS' if passed else 'FAIL'}: {printable(source.label)} "
        f"{'matches' if passed else 'does not match'} {oracle.name} on "
        f"{plural(len(samples), 'input')}, for {artifact.manifest['target']}"
    )
    return 0 if passed else MISMATCH
