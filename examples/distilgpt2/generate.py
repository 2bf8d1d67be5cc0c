"""Compiles the step that export.py wrote, and continues a text with it, greedily."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ferrule

REPOSITORY = "distilbert/distilgpt2"
LAYERS, HEADS, HEAD_SIZE, MOST_TOKENS = 6, 12, 64, 1024
STATE = {
    f"past_{kind}{layer}": f"present_{kind}{layer}"
    for layer in range(LAYERS)
    for kind in ("keys", "values")
}


def compile_step(model: Path, output: Path | None = None) -> ferrule.Artifact:
    """The cache becomes a state with room for MOST_TOKENS, which each run appends to."""
    shapes = dict.fromkeys(STATE, (1, HEADS, (0, MOST_TOKENS - 1), HEAD_SIZE))
    return ferrule.compile(model, output_dir=output, shapes=shapes, state=STATE)


def generate(vm: ferrule.VirtualMachine, prompt: Sequence[int], count: int) -> Iterator[int]:
    vm.reset_state()
    for token in prompt[:-1]:
        vm["main"](np.array([[token]]))
    token = prompt[-1]
    for _ in range(count):
        token = int(np.argmax(vm["main"](np.array([[token]]))))
        yield token


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the .onnx file from export.py")
    parser.add_argument("prompt", nargs="?", default="In 1969, scientists")
    parser.add_argument("--tokens", type=int, default=32, help="how many to add (default: 32)")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="keep the C here")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    prompt = tokenizer.encode(arguments.prompt).ids
    if not 0 < len(prompt) <= MOST_TOKENS + 1 - arguments.tokens:
        parser.error(f"the prompt needs a token, and the whole text has room for {MOST_TOKENS}")
    with ferrule.VirtualMachine(compile_step(arguments.model, arguments.output).path) as vm:
        print(tokenizer.decode([*prompt, *generate(vm, prompt, arguments.tokens)]))


if __name__ == "__main__":
    main()
