"""Times three transformers in f32 on one thread, beside ONNX Runtime and OpenVINO, in turns."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import ferrule
from bench import command, models
from bench.kinds import files
from bench.markdown import DOCS, replace_section, table
from bench.race import HEADER, Case, measure, stateless
from bench.runtimes import Array, onnxruntime, openvino
from bench.turns import Run

_DECODED_TOKENS = 64
_EXPORT_DECODER = Path(__file__).parents[1] / "examples/distilgpt2/export.py"


def minilm(cache: Path) -> Case:
    """Ferrule's module is the one that serves every length."""
    feeds = files.tokens()
    shapes = dict.fromkeys(feeds, (1, (1, files.TOKENS)))
    return stateless(f"MiniLM, {files.TOKENS} tokens", files.minilm("model"), feeds, shapes)


def vit(cache: Path) -> Case:
    file = models.float_file("vit_b_16", cache)
    return stateless("ViT-B/16", file, {"x": models.sample_inputs(file, [0])[0]})


def distilgpt2(cache: Path) -> Case:
    """A run feeds the same tokens one by one, from an empty cache."""
    file = cache / "distilgpt2.onnx"
    if not file.exists():
        subprocess.run([sys.executable, _EXPORT_DECODER, file], check=True)
    session = onnxruntime.open_session(str(file), 1)
    past = session.get_inputs()[1:]
    state = {old.name: new.name for old, new in zip(past, session.get_outputs()[1:], strict=True)}
    _, heads, _, size = past[0].shape
    shapes = dict.fromkeys(state, (1, heads, (0, 1023), size))
    vm = ferrule.VirtualMachine(ferrule.compile(file, shapes=shapes, state=state).path)
    plain = openvino.open_request(str(file), 1, "f32")
    stateful = openvino.open_request(str(file), 1, "f32", state)
    tokens = np.random.default_rng(0).integers(1000, 30000, (_DECODED_TOKENS, 1, 1))

    def keeping_state(reset: Run, step: Callable[[Any], Any]) -> Run:
        def run() -> Any:
            reset()
            return [step(token) for token in tokens][-1]

        return run

    def passing_state(step: Callable[[dict[str, Any]], Any]) -> Run:
        def run() -> Any:
            tensors: list[Array] = [np.zeros((1, heads, 0, size), np.float32)] * len(state)
            for token in tokens:
                logits, *tensors = step({"token": token} | dict(zip(state, tensors, strict=True)))
            return logits

        return run

    return Case(
        "distilgpt2, one step",
        {
            "Ferrule": [keeping_state(vm.reset_state, vm["main"])],
            "ONNX Runtime": [passing_state(lambda feeds: session.run(None, feeds))],
            "OpenVINO": [
                passing_state(lambda feeds: plain.infer(feeds).to_tuple()),
                keeping_state(stateful.reset_state, lambda token: stateful.infer([token])[0]),
            ],
        },
        _DECODED_TOKENS,
    )


_CASES = {build.__name__: build for build in (minilm, vit, distilgpt2)}


def main() -> None:
    names, arguments = command.parse_arguments("attention", __doc__, _CASES, 15, "transformers.md")
    rows = [measure(_CASES[name](arguments.cache), arguments.seconds).cells() for name in names]
    text = table(HEADER, rows)
    print(text)
    if arguments.publish:
        replace_section(DOCS / "transformers.md", "times", text)


if __name__ == "__main__":
    main()
