"""Runs a `c7x_dload` module on a board, through the `c7x_compute` command."""

import itertools
import json
import math
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

import numpy as np

from ..c7x.dload import VARIABLE
from ..errors import InputError, LoadError, RunError
from ..folder.artifact import LIBRARY, MANIFEST
from ..folder.interface import Inputs, TensorInfo, format_shape
from ..host.environment import scratch_folder
from ..host.processes import run_program
from ..tensors.element_types import abi_code
from ..tensors.files import Array
from .vm import Machine

_COMMAND = "c7x_compute"
_DTYPES = ("float32", "float16", "int64", "int32", "int16", "int8", "uint16", "uint8")


def _find_command() -> str | None:
    """Ferrule's own comes last, or it would hide a script that forwards to a board."""
    own = sysconfig.get_path("scripts")
    folders = sorted(os.get_exec_path(), key=lambda folder: folder == own)
    found = shutil.which(_COMMAND, path=os.pathsep.join(folders))
    return found and str(Path(found).absolute())


class BoardMachine(Machine):
    """Each run loads the module, infers once and unloads it.

    The command runs in a folder that holds the module and the input, so a script of the same name
    can carry that folder to a board and the output back.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        if not (self.artifact.path / LIBRARY).exists():
            raise LoadError(f"{self.artifact.path}: has no {LIBRARY}; set {VARIABLE} and compile")
        if not (command := _find_command()):
            raise LoadError(
                f"{self.artifact.path}: runs on a board, and {_COMMAND} was not found; "
                "compile with --dsp-mode=c7x_host to run it here"
            )
        self._command = command
        self.last_cycles: int | None = None
        self.last_log = ""
        """What the module printed in the last run."""

    def run(self, inputs: Inputs) -> list[Array]:
        arrays = [
            array.view(np.uint8) if array.dtype == bool else array
            for array in self.interface.accept(inputs)
        ]
        for array in arrays:
            if array.dtype.name not in _DTYPES or array.ndim == 0:
                raise InputError(f"{_COMMAND} cannot send {array.dtype} of rank {array.ndim}")
        arguments = {
            "--module": LIBRARY,
            "--input": "input.bin",
            "--output": "output.bin",
            "--shape": ";".join(",".join(map(str, array.shape)) for array in arrays),
            "--dtype": ";".join(array.dtype.name for array in arrays),
        }
        with scratch_folder() as folder:
            shutil.copy(self.artifact.path / LIBRARY, folder)
            (folder / "input.bin").write_bytes(b"".join(array.tobytes() for array in arrays))
            result = run_program(
                [self._command, "run", *itertools.chain(*arguments.items())], folder
            )
            try:
                return self._outputs(self._reply(result), (folder / "output.bin").read_bytes())
            except (OSError, KeyError, TypeError, ValueError) as error:
                raise RunError(f"{_COMMAND} gave a damaged reply: {error}") from None

    def _reply(self, result: subprocess.CompletedProcess[str]) -> Any:
        """Status lines share standard output with the reply, and the DSP's log is on the other."""
        lines = [line for line in result.stdout.splitlines() if line.startswith("{")]
        reply = json.loads(lines[-1]) if lines else {}
        if result.returncode != 0 or reply.get("status") != "ok":
            reason = reply.get("error", f"{_COMMAND} exited with status {result.returncode}")
            kind = LoadError if reply.get("stage") == "load" else RunError
            raise kind(f"{self.artifact.path}: {reason}\n{result.stderr}".rstrip())
        self.last_cycles, self.last_log = reply.get("cycles"), result.stderr
        return reply

    def _outputs(self, reply: Any, data: bytes) -> list[Array]:
        described = self.interface.outputs
        if len(described) != len(reply["outputs"]):
            raise self._unlike(f"it returned {len(reply['outputs'])} outputs")
        arrays, offset = [], 0
        for info, output in zip(described, reply["outputs"], strict=True):
            self._check_output(info, output)
            array = np.frombuffer(data, info.dtype, math.prod(output["shape"]), offset)
            arrays.append(array.reshape(output["shape"]).copy())
            offset += array.nbytes
        return arrays

    def _check_output(self, info: TensorInfo, output: Any) -> None:
        """A board's module cannot be asked what it declares, but its reply shows it."""
        expected = divmod(abi_code(info.dtype), 256)
        if "dtype_code" in output and (output["dtype_code"], output["dtype_bits"]) != expected:
            raise self._unlike(f"output '{info.name}' does not have the dtype {info.dtype}")
        if not info.admits(tuple(output["shape"])):
            raise self._unlike(f"output '{info.name}' has shape {format_shape(output['shape'])}")

    def _unlike(self, problem: str) -> LoadError:
        return LoadError(f"{self.artifact.path / MANIFEST}: does not describe {LIBRARY}: {problem}")

    def close(self) -> None:
        """Nothing stays loaded between runs."""
