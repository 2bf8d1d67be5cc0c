"""Ranks sentences by how near in meaning they are to a query, with all-MiniLM-L6-v2."""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import ferrule

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 128
INPUTS = ("input_ids", "attention_mask", "token_type_ids")

QUERY = "How do I keep my houseplants alive?"
SENTENCES = (
    "The train to Lyon leaves at nine.",
    "Water a fern whenever its soil feels dry.",
    "A compiler turns source code into machine code.",
    "Most succulents need a sunny windowsill.",
)


def model_file() -> Path:
    return Path(hf_hub_download(REPOSITORY, "onnx/model.onnx"))


def compile_model(output: Path | None = None) -> ferrule.Artifact:
    """One module for every sentence of up to MOST_TOKENS tokens."""
    shapes = dict.fromkeys(INPUTS, (1, (1, MOST_TOKENS)))
    return ferrule.compile(model_file(), output_dir=output, shapes=shapes)


def embed(vm: ferrule.VirtualMachine, tokenizer: Tokenizer, text: str) -> NDArray[np.float32]:
    """The mean of the tokens' vectors, at unit length."""
    ids = np.array([tokenizer.encode(text).ids], np.int64)
    mean = np.asarray(vm["main"](ids, np.ones_like(ids), np.zeros_like(ids)))[0].mean(axis=0)
    return mean / np.linalg.norm(mean)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="keep the C here")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    with ferrule.VirtualMachine(compile_model(arguments.output).path) as vm:
        query = embed(vm, tokenizer, arguments.query)
        scored = [(embed(vm, tokenizer, text) @ query, text) for text in arguments.sentences]
    print(arguments.query)
    for similarity, text in sorted(scored, reverse=True):
        print(f"  {similarity:5.2f}  {text}")


if __name__ == "__main__":
    main()
