"""`ferrule probe`: settles on a board what the C7x target assumes, and times a few models there."""

import argparse
import json
from pathlib import Path
from typing import Any

from .. import __version__
from ..c7x.dload import DLOAD, DSP_MODES, VARIABLE, find_compiler
from ..errors import Error, ToolchainError
from ..host.output_file import writing
from .options import add_command
from .progress import Progress
from .table import format_table, printable

_EXAMPLES = """\
  ferrule probe -o board.json
  ferrule probe -o board.json --model model_int8.onnx
  ferrule compile model_int8.onnx --target 'c_static -mcpu=c7x -mmalib=1 -board=board.json' -o out
"""
_COUNTS = {
    "cycles": "cycles",
    "least_cycles": "MMA cycles at least",
    "vector_ops": "vector operations",
    "scalar_elements": "scalar elements",
    "ddr_bytes": "DDR bytes",
}


def add_parser(subparsers: Any) -> None:
    parser = add_command(
        subparsers,
        "probe",
        "test on a C7x board what the compiler assumes of it",
        "Run a small model on the board for each point that TI's sources leave open, and compare "
        "it with the emulator. Then count the cycles of each layer of a few models. The target "
        "attribute -board=FILE makes the compiler avoid the points that failed. The exit status is "
        "1 if one did.",
        _EXAMPLES,
        handler=_probe,
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=Path,
        default="board.json",
        help="default: %(default)s",
    )
    parser.add_argument(
        "--model",
        metavar="FILE",
        type=Path,
        action="append",
        help="time this, and not the usual blocks",
    )
    parser.add_argument("--point", metavar="NAME", action="append", help="try only this point")
    parser.add_argument(
        "--dsp-mode", choices=DSP_MODES, default=DLOAD, help="c7x_host rehearses in the emulator"
    )


def _probe(arguments: argparse.Namespace) -> int:
    from ..probe import trials
    from ..probe.networks import BLOCKS
    from ..probe.points import POINTS

    mode, names = arguments.dsp_mode, [point.name for point in POINTS]
    if unknown := [name for name in arguments.point or () if name not in names]:
        raise Error(f"there is no point '{unknown[0]}'; the points are {', '.join(names)}")
    if missing := [path for path in arguments.model or () if not path.is_file()]:
        raise Error(f"{missing[0]}: no such file")
    if mode == DLOAD and find_compiler() is None:
        raise ToolchainError(
            f"set {VARIABLE} to TI's compiler, or rehearse with --dsp-mode=c7x_host"
        )

    points, models = [], []
    with writing(arguments.output) as stream, Progress() as progress:
        progress("Reaching the device")
        trials.check_connection(mode)
        for point in (p for p in POINTS if p.name in (arguments.point or names)):
            progress(f"Trying {point.name}")
            points.append(trials.Trial(point, mode).result())
        failed = [point["name"] for point in points if not point["passed"]]
        examples = (
            [(path.name, path, None) for path in arguments.model]
            if arguments.model
            else [(name, *build()) for name, build in BLOCKS.items()]
        )
        for name, model, inputs in examples:
            progress(f"Timing {printable(name)}")
            models.append(trials.time_layers(name, model, inputs, mode, failed))
        report = {"format": trials.REPORT_FORMAT, "version": __version__, "dsp_mode": mode}
        stream.write(json.dumps(report | {"points": points, "models": models}, indent=2).encode())

    print(_points_table(points), *map(_layers_table, models), sep="\n\n")
    if mode != DLOAD:
        print("\nThis was the emulator: it has no cycles, and says nothing about a board.")
    advice = f"; compile with -board={arguments.output} to avoid {', '.join(failed)}"
    print(printable(f"wrote {arguments.output}{advice * bool(failed)}"))
    return int(bool(failed))


def _points_table(points: list[dict[str, Any]]) -> str:
    rows = [["point", "result", "claim", ""]]
    for point in points:
        detail = point["detail"].partition("\n")[0]
        if "cycles_from_l2" in point:
            detail += (
                f" {point['cycles_from_l2']:,} cycles, and {point['cycles_from_ddr']:,} from DDR"
            )
        result = "PASS" if point["passed"] else "FAIL"
        rows.append([point["name"], result, point["claim"], detail.strip()])
    return format_table(rows)


def _layers_table(model: dict[str, Any]) -> str:
    if "error" in model:
        return printable(f"{model['name']}: {model['error']}")
    rows = [[model["name"], "kernel", *_COUNTS.values()]]
    for layer in model["layers"]:
        counts = (f"{layer[key]:,}" if layer[key] else "-" for key in _COUNTS)
        rows.append([layer["name"], layer["kernel"], *counts])
    return format_table(rows, range(2, len(rows[0])))
