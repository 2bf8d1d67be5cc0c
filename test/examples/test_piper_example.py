"""The Piper example, from the model hub to a WAV file."""

import runpy
import subprocess
import wave
from pathlib import Path

import numpy as np
import pytest

import ferrule
from ferrule.check.tolerances import MODEL_TOLERANCE
from running import assert_close, onnx_runtime

pytestmark = pytest.mark.slow


def test_piper_speaks_and_matches_onnx_runtime(tmp_path):
    hub = pytest.importorskip("huggingface_hub", reason="run ./dev setup examples")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/piper/build.py"))
    program, sound = example["build"](tmp_path), tmp_path / "hello.wav"
    hello = "h\u0259l\u02c8o\u028a w\u02c8\u025c\u02d0ld"
    subprocess.run([program, tmp_path / "voice/weights.bin", hello, sound], check=True)
    with wave.open(str(sound)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
        assert 0.4 < len(samples) / file.getframerate() < 2
    assert 0.01 < samples.std() < 0.5

    model = hub.hf_hub_download("rhasspy/piper-voices", example["VOICE"])
    ids = np.random.default_rng(0).integers(3, 120, (1, 31))
    inputs = [ids, np.int64([31]), np.float32([0, 1, 0])]
    with ferrule.VirtualMachine(tmp_path / "voice") as vm:
        assert_close(
            vm["main"](*inputs, np.array(1)), *onnx_runtime(model, inputs), MODEL_TOLERANCE
        )
