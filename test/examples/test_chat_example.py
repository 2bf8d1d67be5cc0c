"""The chat example, from the model hub to a conversation."""

import json
import runpy
import subprocess
from pathlib import Path

import pytest

from running import SANITIZER_FLAGS, build_program

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "examples/chat"

ENCODE = """
#include "tokenizer.h"
#include <stdio.h>
int main(int argc, char **argv) {
  static int64_t tokens[999];
  for (size_t i = 0, count = encode(argv[argc - 1], tokens); i < count; ++i)
    printf("%d ", (int)tokens[i]);
}
"""


@pytest.fixture(scope="module")
def example():
    pytest.importorskip("transformers", reason="run ./dev setup examples")
    return runpy.run_path(str(EXAMPLE / "build.py"))


def test_the_tokenizer_agrees_with_the_models_own(example, tmp_path):
    from tokenizers import Tokenizer

    file = example["hf_hub_download"](example["REPOSITORY"], "tokenizer.json")
    header = example["vocabulary_header"](json.loads(Path(file).read_bytes()))
    (tmp_path / "vocabulary.h").write_text(header)
    (tmp_path / "encode.c").write_text(ENCODE)
    program = build_program(tmp_path, *SANITIZER_FLAGS, f"-I{EXAMPLE}", "-I.", "encode.c")
    text = "user\nWe'll pay $1,024.50  for  3 naïve cafés...\n\n\tif (x[i]) {\r\n} it's 'so'   "
    tokens = subprocess.check_output([program, text]).split()
    assert list(map(int, tokens)) == Tokenizer.from_file(file).encode(text).ids


def test_it_answers_and_remembers(example, tmp_path):
    program = example["build"](tmp_path)
    assert "alloc" not in subprocess.check_output(["nm", "-u", program], text=True)
    questions = "What is the capital of France?\nAnd of Italy?\n"
    command = [program, tmp_path / "model/weights.bin"]
    answers = subprocess.check_output(command, input=questions, text=True)
    assert answers.index("Paris") < answers.index("Rome")
