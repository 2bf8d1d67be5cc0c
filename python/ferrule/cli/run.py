"""`ferrule run`: runs a compiled model on tensors from files."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..folder.artifact import Artifact
from ..folder.interface import Interface, format_shape
from ..runtime.standalone import open_machine
from ..tensors.files import Array, output_format, read_inputs, write_tensors
from .options import add_command, add_entry_option, add_input_option, add_threads_option
from .progress import Progress
from .table import format_table

_SHOWN_VALUES = 6

_EXAMPLES = """\
  ferrule run out --input x.npy -o y.npz
  ferrule run out --input image=photo.npy --input mask=mask.npy -o y.npz
  ferrule run out --input all_inputs.npz
"""


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "run",
        "run a compiled model on tensors from files",
        "Run a compiled model and describe its outputs. A model for another processor runs "
        "under QEMU.",
        _EXAMPLES,
        handler=_run,
    )
    parser.add_argument("folder", metavar="DIR", help="the output of `ferrule compile`")
    add_entry_option(parser)
    add_input_option(parser, "the model's inputs")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=Path,
        help="save the outputs: a .npz file holds each by its name, and a .npy or .pb file the "
        "only one",
    )
    add_threads_option(parser)


def load_inputs(arguments: list[str], interface: Interface) -> list[Array]:
    """Reads what --input names. An error about a tensor's type or shape names the files too."""
    arrays = read_inputs(arguments, [info.name for info in interface.inputs])
    try:
        return interface.accept(arrays)
    except InputError as error:
        raise InputError(f"{', '.join(arguments)}: {error}") from None


def _run(arguments: argparse.Namespace) -> int:
    with Progress() as progress:
        progress("Loading the model")
        with open_machine(
            Artifact.load(arguments.folder).entry(arguments.entry), arguments.threads
        ) as machine:
            names = [info.name for info in machine.interface.outputs]
            if arguments.output:
                output_format(arguments.output, names)
            inputs = load_inputs(arguments.input, machine.interface)
            progress("Running")
            arrays = machine.run(inputs)
    outputs = dict(zip(names, arrays, strict=True))
    if arguments.output:
        write_tensors(arguments.output, outputs)
    rows = [
        (name, str(array.dtype), format_shape(array.shape), _describe(array))
        for name, array in outputs.items()
    ]
    print(format_table(rows))
    return 0


def _describe(array: Array) -> str:
    values = array.astype(np.float64).ravel()
    if values.size <= _SHOWN_VALUES:
        return "[" + ", ".join(f"{value:.6g}" for value in values) + "]"
    return f"min {values.min():.6g}, max {values.max():.6g} at index {values.argmax()}"
