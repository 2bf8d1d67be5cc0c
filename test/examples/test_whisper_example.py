"""The Whisper example, from the model hub and synthetic speech to PyTorch's tokens."""

import runpy
import subprocess
from pathlib import Path

import pytest

import ferrule
from running import require_tools

pytestmark = pytest.mark.slow
SCRIPT = Path(__file__).parents[2] / "examples/whisper/transcribe.py"
SENTENCES = {
    "morning": "Good morning. The weather is very nice today, so we will walk to the station.",
    "window": "Please close the window.",
}


def test_whisper_gives_pytorchs_tokens(tmp_path):
    transformers = pytest.importorskip("transformers", reason="run ./dev setup examples")
    require_tools("espeak-ng")
    import torch

    example = runpy.run_path(str(SCRIPT))
    model = transformers.WhisperForConditionalGeneration.from_pretrained(example["REPOSITORY"])
    processor = transformers.WhisperProcessor.from_pretrained(example["REPOSITORY"])
    artifact = example["compile_model"](model, tmp_path / "out")
    step = artifact.entry("step").manifest["memory"]
    print(artifact.manifest["memory"], step["used_weights_bytes"], step["shared_weights_bytes"])
    assert step["shared_weights_bytes"] > 0.99 * step["used_weights_bytes"]

    with ferrule.VirtualMachine(artifact.path) as vm:
        for word, sentence in SENTENCES.items():
            file = tmp_path / f"{word}.wav"
            subprocess.run(
                ["espeak-ng", "-v", "en-us", "-s", "140", "-w", file, sentence], check=True
            )
            mel = example["read_mel"](file, processor)
            tokens = example["transcribe"](vm, mel, processor, model.generation_config)
            print(len(tokens), processor.decode(tokens))
            expected = model.generate(torch.from_numpy(mel), language="en", task="transcribe")
            assert tokens == expected[0].tolist()
            assert word in processor.decode(tokens)
