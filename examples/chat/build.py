"""Compiles SmolLM2 in 4 bits, and builds chat.c with it."""

import argparse
import json
import os
import subprocess
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

from huggingface_hub import hf_hub_download

import ferrule

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def byte_letters() -> dict[str, int]:
    """A byte-level vocabulary spells each byte as a printable character."""
    plain = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    others = [byte for byte in range(256) if byte not in plain]
    return {chr(b): b for b in plain} | {chr(256 + n): b for n, b in enumerate(others)}


def c_array(declaration: str, items: Iterable[object]) -> str:
    return f"static const {declaration}[] = {{\n" + ",\n".join(map(str, items)) + "};\n"


def vocabulary_header(tokenizer: dict) -> str:
    ids, letters = tokenizer["model"]["vocab"], byte_letters()
    texts = [bytes(letters[letter] for letter in token) for token in sorted(ids, key=ids.get)]
    pairs = (merge.split(" ") for merge in tokenizer["model"]["merges"])
    merges = sorted((ids[a], ids[b], rank, ids[a + b]) for rank, (a, b) in enumerate(pairs))
    of_byte = {byte: ids.get(letter, -1) for letter, byte in letters.items()}
    return (
        f"#define TURN_START {ids['<|im_start|>']}\n#define TURN_END {ids['<|im_end|>']}\n"
        + c_array("unsigned char token_bytes", b"".join(texts))
        + c_array("int32_t token_starts", accumulate(map(len, texts), initial=0))
        + c_array("int32_t token_of_byte", (of_byte[byte] for byte in range(256)))
        + c_array("struct merge merges", ("{{{}, {}, {}, {}}}".format(*m) for m in merges))
    )


def build(folder: Path) -> Path:
    model = ferrule.causal_lm(REPOSITORY, weights="int4", quantize_activations=True)
    return link(ferrule.compile(model, output_dir=folder / "model"), folder)


def link(artifact: ferrule.Artifact, folder: Path) -> Path:
    tokenizer = json.loads(Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_bytes())
    (folder / "vocabulary.h").write_text(vocabulary_header(tokenizer))
    sources = [Path(__file__).with_name("chat.c"), artifact.path / "lib0.c"]
    compiler, program = os.environ.get("CC", "cc"), folder / "chat"
    flags = [*artifact.manifest["c_flags"], f"-I{folder}", f"-I{artifact.path}"]
    subprocess.run([compiler, *flags, *sources, "-lm", "-o", program], check=True)
    return program


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the program and the model go")
    print(build(parser.parse_args().folder))
