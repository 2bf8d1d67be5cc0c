"""`ferrule self-test`: writes C that checks a model, in its firmware, on a stored input."""

import argparse
import string
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..c_build.boards import PROGRAMS
from ..check.tolerances import MODEL_TOLERANCE
from ..errors import Error
from ..folder.artifact import Artifact
from ..host.output_file import writing
from ..runtime.standalone import open_machine
from ..tensors.files import Array
from .options import add_command, add_entry_option, add_input_option
from .progress import Progress
from .run import load_inputs

_EXAMPLES = """\
  ferrule self-test out -o self_test.c
  ferrule self-test out --input yes.npy -o self_test.c
"""

_NEAR = """
/* Another C compiler or libm may round otherwise. */
static int is_near(const void *ours, const void *stored, size_t count, float limit) {
  for (size_t i = 0; i < count; ++i) {
    float x, y;
    memcpy(&x, (const char *)ours + i * sizeof x, sizeof x);
    memcpy(&y, (const char *)stored + i * sizeof y, sizeof y);
    if (!(x - y <= limit && y - x <= limit))
      return 0;
  }
  return 1;
}
"""


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "self-test",
        "write C that checks a compiled model on the device",
        "Run a compiled model once, and write a C function, PREFIX_self_test, that runs it on the "
        "same input and compares the outputs.",
        _EXAMPLES,
        handler=_self_test,
    )
    parser.add_argument("folder", metavar="DIR", help="the output of `ferrule compile`")
    add_entry_option(parser)
    add_input_option(parser, "the input to store (default: a random one)")
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, required=True, help="a .c file"
    )


def _self_test(arguments: argparse.Namespace) -> int:
    artifact = Artifact.load(arguments.folder).entry(arguments.entry)
    with Progress() as progress, open_machine(artifact) as machine:
        interface, given = machine.interface, arguments.input
        if any(info.shape != info.max_shape for info in (*interface.inputs, *interface.outputs)):
            raise Error(f"{artifact.path}: a self-test needs a model whose shapes are fixed")
        progress("Running")
        inputs = load_inputs(given, interface) if given else interface.random_inputs(0)
        outputs = machine.run(inputs)
    if not all(np.isfinite(array).all() for array in outputs if array.dtype == np.float32):
        raise Error(
            f"{artifact.path}: gives NaN or infinity on that input; pass another with --input"
        )
    source = _source(artifact.manifest["name"], inputs, outputs, bool(interface.states))
    with writing(arguments.output) as stream:
        stream.write(source.encode())
    return 0


def _words(array: Array) -> int:
    return max(-(-array.nbytes // 8), 1)


def _stored(name: str, array: Array) -> str:
    """In words, which are aligned for every type."""
    words = np.frombuffer(array.tobytes().ljust(8 * _words(array), b"\0"), "<u8")
    lines = textwrap.wrap(" ".join(f"{word:#x}," for word in words.tolist()), 96)
    return "\n    ".join([f"static const uint64_t {name}[] = {{", *lines]) + "\n};"


def _comparison(index: int, array: Array) -> str:
    if array.dtype != np.float32:
        return f"memcmp(output{index}, expected{index}, {array.nbytes}) == 0"
    limit = MODEL_TOLERANCE * float(np.abs(array).max(initial=0))
    return f"is_near(output{index}, expected{index}, {array.size}, {limit:e}f)"


def _source(name: str, inputs: Sequence[Array], outputs: Sequence[Array], has_state: bool) -> str:
    arrays = [_stored(f"input{i}", array) for i, array in enumerate(inputs)]
    arrays += [_stored(f"expected{i}", array) for i, array in enumerate(outputs)]
    arguments = [f"(const void *)input{i}" for i in range(len(inputs))]
    arguments += [f"(void *)output{i}" for i in range(len(outputs))]
    reset = f"{name}_reset_state(context->state, context->state_bytes)"
    return string.Template((PROGRAMS / "self_test.c.in").read_text()).substitute(
        name=name,
        arrays="\n".join(arrays),
        near_function=_NEAR * any(array.dtype == np.float32 for array in outputs),
        results="\n".join(
            f"  static uint64_t output{i}[{_words(x)}];" for i, x in enumerate(outputs)
        ),
        reset=reset if has_state else "FERRULE_OK",
        arguments=", ".join(arguments),
        comparisons=" && ".join(_comparison(i, array) for i, array in enumerate(outputs)),
    )
