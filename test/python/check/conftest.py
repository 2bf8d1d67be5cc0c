import math
from dataclasses import dataclass

import numpy as np
import onnx
import pytest

import ferrule
from ferrule import cli
from ferrule.cli import progress
from running import target


@dataclass
class Checked:
    status: int
    out: str


@pytest.fixture
def check(tmp_path, capfd, monkeypatch):
    """Runs `ferrule check` in this process. With `compiled`, the compiler is given that instead.

    A model or an array among the options is passed as a file.
    """
    monkeypatch.setattr(progress, "_LONG_STEP_SECONDS", math.inf)

    def as_argument(index, value):
        if isinstance(value, onnx.ModelProto):
            onnx.save(value, path := tmp_path / f"{index}.onnx")
        elif isinstance(value, np.ndarray):
            np.save(path := tmp_path / f"{index}.npy", value)
        else:
            path = value
        return str(path)

    def run(*arguments, compiled=None, cpu="generic", command="check"):
        def compile_other(source, **options):
            model = compiled(options) if callable(compiled) else compiled
            return ferrule.compile(model or source, **options)

        monkeypatch.setattr("ferrule.cli.check.compile", compile_other)
        words = [as_argument(*pair) for pair in enumerate(arguments)]
        status = cli.main([command, *words, "--target", target(cpu)])
        return Checked(status, "".join(capfd.readouterr()))

    return run
