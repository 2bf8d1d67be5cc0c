"""The demo model, in process and as Cortex-M7 firmware under QEMU."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import ferrule

EXAMPLES = Path(__file__).parents[2] / "examples"
FIRMWARE = EXAMPLES / "cortex-m7"


def run(*command):
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=300
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def run_firmware(model, folder):
    """Returns the model's manifest and what the firmware printed."""
    artifact = ferrule.compile(
        model,
        target="c_static -mcpu=cortex-m7",
        output_dir=folder / "model",
        name="digits",
        embed_weights=True,
        weights_section=".weights",
    )
    run("cmake", "-GNinja", "-S", FIRMWARE, "-B", folder / "build", f"-DMODEL_DIR={artifact.path}")
    run("cmake", "--build", folder / "build")
    elf = folder / "build/firmware.elf"
    section = re.search(r"\.weights +(\d+)", run("arm-none-eabi-size", "-A", elf))
    assert int(section[1]) >= artifact.manifest["memory"]["weights_bytes"]
    console = run(
        *["qemu-system-arm", "-machine", "mps2-an500", "-display", "none", "-semihosting"],
        *["-kernel", elf],
    )
    return artifact.manifest, console


def sketch_in(console):
    rows = re.findall(r"^[.#]{24}$", console, re.MULTILINE)
    ink = np.array([[pixel == "#" for pixel in row] for row in rows], np.float32)
    return ink.repeat(2, axis=0)[None, None]


def millionths_in(console):
    return np.array(re.search(r"millionths:(.*)", console)[1].split(), np.int64)


@pytest.mark.parametrize("file", ["digits.onnx", "digits_int8.onnx"])
def test_the_demo_reads_its_digits(tmp_path, file):
    artifact = ferrule.compile(EXAMPLES / "digits" / file, output_dir=tmp_path / "model")
    printed = run(sys.executable, EXAMPLES / "digits/classify.py", artifact.path)
    assert re.findall(r"read as (\d)", printed) == ["3", "8", "5"]


def test_f32_firmware_agrees_with_onnx_runtime(tmp_path):
    model = EXAMPLES / "digits/digits.onnx"
    _, console = run_firmware(model, tmp_path)
    assert "read as 3" in console
    expected = onnxruntime.InferenceSession(model).run(None, {"image": sketch_in(console)})[0][0]
    assert np.abs(millionths_in(console) / 1e6 - expected).max() <= 1e-4 * np.abs(expected).max()


def test_int8_firmware_gives_the_hosts_numbers(tmp_path):
    model = EXAMPLES / "digits/digits_int8.onnx"
    _, console = run_firmware(model, tmp_path)
    assert "read as 3" in console
    with ferrule.VirtualMachine(ferrule.compile(model, output_dir=tmp_path / "host").path) as vm:
        expected = vm["main"](sketch_in(console))[0]
    assert millionths_in(console).tolist() == (expected * np.float32(1e6)).astype(int).tolist()
