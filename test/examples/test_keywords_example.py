"""examples/keywords goes from a .tflite file to firmware that prints what Micro computes."""

import os
import subprocess

import numpy as np
import pytest

from build_tree import BUILD, ROOT
from ferrule.check.tflite import open_interpreter
from running import require_cpu
from tflite_graphs import RELU, Net

EXAMPLE = ROOT / "examples/keywords"
MACHINES = {"cortex-m4": "mps2-an386", "cortex-m55": "mps3-an547"}


def keyword_model(path):
    """Gives the file, and the features that main.c makes."""
    net = Net("i8")
    x = net.input(1, 12, 5, 1)
    weights = net.weights([8, 4, 3, 1], 0.2, 0)
    fields = {"strideH": 2, "strideW": 1, "fusedActivationFunction": RELU}
    inputs = [x, weights, net.bias(8, x, weights)]
    y = net.op("CONV_2D", inputs, net.activation([1, 6, 5, 8]), "Conv2D", **fields)
    inputs = [y, net.weights([6, 240], 240), None]
    y = net.op("FULLY_CONNECTED", inputs, net.activation([1, 6]), "FullyConnected")
    y = net.op("SOFTMAX", [y], net.fixed(y.shape, 1 / 256, -128), "Softmax", beta=1)
    features = x.zero + np.arange(60) * 7 % 23 - 11
    return net.save(path, y), features.astype(np.int8).reshape(x.shape)


def output_of(*command):
    path = f"{BUILD / 'bin'}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PATH": path}
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    ("tool", "cpu"),
    [
        ("make", "cortex-m4"),
        ("cmake", "cortex-m55"),
        pytest.param("make", "cortex-m55", marks=pytest.mark.slow),
        pytest.param("cmake", "cortex-m4", marks=pytest.mark.slow),
    ],
)
def test_the_firmware_prints_the_interpreters_scores(tool, cpu, tmp_path):
    require_cpu(cpu)
    model, features = keyword_model(tmp_path / "keywords.tflite")
    build = tmp_path / "build"
    if tool == "make":
        printed = output_of(
            "make", "-C", EXAMPLE, f"MODEL={model}", f"CPU={cpu}", f"BUILD={build}", "run"
        )
    else:
        settings = [f"-DMODEL={model}", f"-DCPU={cpu}", f"-DCMAKE_PREFIX_PATH={BUILD}"]
        output_of("cmake", "-S", EXAMPLE, "-B", build, *settings)
        output_of("cmake", "--build", build)
        board = ["-machine", MACHINES[cpu], "-display", "none", "-semihosting"]
        printed = output_of("qemu-system-arm", *board, "-kernel", build / "firmware.elf")
    ((scores,),) = open_interpreter(model.read_bytes(), "keywords").stream([[features]])
    assert len(set(scores.flat)) > 2
    assert f"scores: {' '.join(map(str, scores.flat))}\n" in printed
