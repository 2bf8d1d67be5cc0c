"""The `ferrule` command.

Each subcommand is a module with `add_parser(subparsers)`, which sets `handler` to a function from
the parsed arguments to the exit status.
"""

import importlib
import os
import signal
import sys
from collections.abc import Sequence

from ..errors import Error, InternalError
from .signals import StopSignals

TYPE_CHECKING = False
if TYPE_CHECKING:
    import argparse

_COMMANDS = (
    "compile",
    "run",
    "check",
    "bench",
    "self_test",
    "quantize",
    "why",
    "bisect",
    "report",
    "probe",
)

USER_ERROR = 1
INTERNAL_ERROR = os.EX_SOFTWARE

_EPILOG = """\
examples:
  ferrule compile model.onnx -o out
  ferrule run out --input x.npy -o y.npz
  ferrule check model.onnx

environment:
  CC                 the C compiler (default: cc, gcc or clang)
  FERRULE_LOG        1 logs each step and command; or list passes, matches, declines,
                     decisions, driver or all
  FERRULE_KEEP_TEMP  1 keeps temporary folders

exit status: 1 for bad input or a failed check, 2 for wrong usage, 3 for an inconclusive check,
  70 for a bug in Ferrule
"""


def main(argv: Sequence[str] | None = None) -> int:
    with StopSignals() as signals:
        # Imports take long, so they come after the handlers.
        from ..host.environment import discard_all
        from .streams import ReaderGone, guarded_streams

        parser = _make_parser()
        with guarded_streams():
            try:
                signals.clean_up = discard_all
                return _run(parser, argv)
            except ReaderGone:
                return 128 + signal.SIGPIPE
            except BaseException as error:
                # A library may have turned the interrupt into an exception of its own.
                if signals.status or isinstance(error, KeyboardInterrupt):
                    return signals.status or 128 + signal.SIGINT
                if not isinstance(error, Error | MemoryError | OSError):
                    raise
                return _report(error)


def _make_parser() -> "argparse.ArgumentParser":
    import argparse

    from .. import __version__

    parser = argparse.ArgumentParser(
        prog="ferrule",
        description="Compile ONNX and PyTorch models ahead of time to self-contained C.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"ferrule {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        importlib.import_module(f".{command}", __name__).add_parser(subparsers)
    return parser


def _run(parser: "argparse.ArgumentParser", argv: Sequence[str] | None) -> int:
    try:
        arguments = parser.parse_args(argv)
    except SystemExit:
        sys.stdout.flush()
        raise
    status: int = arguments.handler(arguments)
    sys.stdout.flush()
    return status


def _report(error: Exception) -> int:
    if isinstance(error, InternalError):
        print(f"ferrule: internal error: {error}", file=sys.stderr)
        return INTERNAL_ERROR
    message = "out of memory" if isinstance(error, MemoryError) else str(error)
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    print(f"ferrule: error: {message}", file=sys.stderr)
    return USER_ERROR
