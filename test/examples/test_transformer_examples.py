"""The MiniLM and distilgpt2 examples, from the model hub to their results."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import ferrule
from ferrule.check.tolerances import MODEL_TOLERANCE
from running import assert_close

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"


def load(script):
    pytest.importorskip("transformers", reason="run ./dev setup examples")
    return runpy.run_path(str(EXAMPLES / script))


def test_minilm_matches_onnx_runtime_at_every_length():
    example = load("minilm/embed.py")
    session = onnxruntime.InferenceSession(example["model_file"]())
    random = np.random.default_rng(0)
    with ferrule.VirtualMachine(example["compile_model"]().path) as vm:
        for length in range(1, example["MOST_TOKENS"] + 1):
            ids = random.integers(0, 30522, (1, length))
            mask = (np.arange(length) <= random.integers(length))[None].astype(np.int64)
            inputs = ids, mask, random.integers(0, 2, (1, length))
            (expected,) = session.run(None, dict(zip(example["INPUTS"], inputs, strict=True)))
            assert_close(vm["main"](*inputs), expected, MODEL_TOLERANCE, f"{length} tokens")


def test_minilm_ranks_the_sentences_on_plants_first():
    load("minilm/embed.py")
    command = [sys.executable, EXAMPLES / "minilm/embed.py"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    print("\n".join(lines))
    assert all("fern" in line or "succulents" in line for line in lines[1:3])


def test_distilgpt2_gives_pytorchs_greedy_tokens(tmp_path):
    exporter, example = load("distilgpt2/export.py"), load("distilgpt2/generate.py")
    import torch
    from transformers import AutoTokenizer

    exporter["export"](tmp_path / "step.onnx")
    tokenizer, model = AutoTokenizer.from_pretrained(exporter["REPOSITORY"]), exporter["load"]()
    with ferrule.VirtualMachine(example["compile_step"](tmp_path / "step.onnx").path) as vm:
        for text in ("The lighthouse keeper opened the door and", "In 1969, scientists"):
            prompt = tokenizer.encode(text)
            expected = model.generate(torch.tensor([prompt]), max_new_tokens=32, do_sample=False)
            actual = [*prompt, *example["generate"](vm, prompt, 32)]
            print(tokenizer.decode(actual))
            assert actual == expected[0].tolist()
