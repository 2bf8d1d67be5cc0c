"""The `ferrule` command.

Each subcommand is a module with `add_parser(subparsers)`, which sets `handler` to a function from
the parsed arguments to the exit status.
"""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from .. import __version__
from ..errors import Error, InternalError
from . import bench, bisect, check, compile, quantize, report, run, why

_COMMANDS = (compile, run, check, bench, quantize, why, bisect, report)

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

exit status: 1 for bad input or a failed check, 2 for wrong usage, 70 for a bug in Ferrule
"""


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="ferrule",
        description="Compile ONNX and PyTorch models ahead of time to self-contained C.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"ferrule {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_parser(subparsers)
    arguments = parser.parse_args(argv)
    try:
        status: int = arguments.handler(arguments)
        sys.stdout.flush()
    except InternalError as error:
        print(f"ferrule: internal error: {error}", file=sys.stderr)
        return INTERNAL_ERROR
    except Error as error:
        print(f"ferrule: error: {error}", file=sys.stderr)
        return USER_ERROR
    except MemoryError:
        print("ferrule: error: out of memory", file=sys.stderr)
        return USER_ERROR
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return status
