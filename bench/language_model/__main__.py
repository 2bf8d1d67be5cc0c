"""Compares size, perplexity, prefill and decode of SmolLM2-135M in 4 bits with llama.cpp's Q4_0."""

from __future__ import annotations

import argparse
import functools
import gzip
import math
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import ferrule
from bench import models
from bench.language_model import bandwidth, llama
from bench.markdown import DOCS, replace_section, table

Tokens = NDArray[np.int64]

_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TEXT = Path("/usr/share/state/us-constitution.gz")
_CONTEXT, _WINDOW, _PROMPT, _DECODED = 2048, 512, 256, 64
# Prefill and decode round their sums differently, and a byte of an input may then round otherwise.
_MOST_DISAGREEMENT = 0.1
# Four bits can nearly double the perplexity of a text that the model knows by heart. A runtime that
# is set up wrongly does far worse.
_MOST_PERPLEXITY_RATIO = 3
_OURS, _THEIRS = "Ferrule", "llama.cpp"


class Decoder(Protocol):
    def reset(self) -> None: ...
    def __call__(self, tokens: Tokens) -> NDArray[np.float32]: ...


class Compiled:
    def __init__(self, folder: Path, threads: int) -> None:
        self._machine = ferrule.VirtualMachine(folder, threads)
        self._run = self._machine["main"]

    def reset(self) -> None:
        self._machine.reset_state()

    def __call__(self, tokens: Tokens) -> NDArray[np.float32]:
        return np.asarray(self._run(tokens))


@functools.cache
def _float_model() -> Any:
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(_REPOSITORY, dtype=torch.float32)


def _compile(folder: Path) -> ferrule.Artifact:
    if not (file := folder / "int4.onnx").exists():
        options: dict[str, Any] = {"weights": "int4", "quantize_activations": True}
        onnx.save(ferrule.causal_lm(_float_model(), context=_CONTEXT, **options), file)
    return ferrule.compile(onnx.load(file), output_dir=folder / "out", cache=folder / "compiles")


def _read_tokens(file: Path, count: int) -> Tokens:
    if not file.exists():
        raise SystemExit(f"{file}: no such text; install Debian's miscfiles, or give --text")
    content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    tokenizer = Tokenizer.from_file(hf_hub_download(_REPOSITORY, "tokenizer.json"))
    tokens = tokenizer.encode(" ".join(content.decode().split())).ids
    if len(tokens) < count:
        raise SystemExit(f"{file}: has {len(tokens)} tokens, but {count} are needed")
    return np.array(tokens[:count], np.int64)


def _perplexity(windows: Tokens, logits_of: Callable[[Tokens], Any]) -> float:
    """As llama.cpp's own tool has it, only the second half of each window is scored."""
    losses = []
    for window in windows:
        logits = np.asarray(logits_of(window), np.float32)
        logits = logits - logits.max(axis=1, keepdims=True)
        chosen = logits[np.arange(len(logits)), window[_WINDOW // 2 :]]
        losses.append(np.mean(np.log(np.exp(logits).sum(axis=1)) - chosen))
    return math.exp(np.mean(losses))


def _decoded_logits(decoder: Decoder, window: Tokens) -> list[NDArray[np.float32]]:
    decoder.reset()
    first = decoder(window[: _WINDOW // 2])
    return [first, *(decoder(token) for token in window[_WINDOW // 2 : -1, None])]


def _float_perplexity(windows: Tokens, folder: Path) -> float:
    def logits_of(window: Tokens) -> Any:
        import torch

        with torch.no_grad():
            return _float_model()(torch.from_numpy(window)[None]).logits[0, _WINDOW // 2 - 1 : -1]

    file = folder / f"perplexity_{len(windows)}_{windows.sum()}.txt"
    if not file.exists():
        file.write_text(str(_perplexity(windows, logits_of)))
    return float(file.read_text())


def _check(name: str, decoders: Sequence[Decoder], prompt: Tokens) -> None:
    """Every way to run must give what the first gives a token at a time, as it was scored."""
    decoders[0].reset()
    expected = [decoders[0](token) for token in prompt[:, None]][-1]
    for decoder in decoders:
        decoder.reset()
        error = np.linalg.norm(decoder(prompt) - expected) / np.linalg.norm(expected)
        if not error <= _MOST_DISAGREEMENT:
            raise SystemExit(f"{name}: prefill is {error:.3f} (relative L2) from decoding")


def _perplexity_row(
    ways: Mapping[str, Sequence[Decoder]], windows: Tokens, folder: Path
) -> list[str]:
    exact, scores = _float_perplexity(windows, folder), []
    for name in (_OURS, _THEIRS):
        scores.append(_perplexity(windows, functools.partial(_decoded_logits, ways[name][0])))
        if not scores[-1] <= _MOST_PERPLEXITY_RATIO * exact:
            raise SystemExit(f"{name}: a perplexity of {scores[-1]:.2f}, against {exact:.2f}")
    ours, theirs = scores
    label = f"Perplexity ({exact:.2f} in f32)"
    return [label, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.3f}", ""]


def _least_times(
    ways: Mapping[str, Sequence[Decoder]],
    read: Callable[[], object],
    tokens: Tokens,
    rounds: int,
    threads: int,
) -> dict[tuple[str, str], float]:
    """One thread is timed by its CPU time, which other processes disturb less."""
    clock = time.thread_time if threads == 1 else time.perf_counter
    least: dict[tuple[str, str], float] = {}

    def measure(key: tuple[str, str], run: Callable[..., object], *arguments: Any) -> None:
        start = clock()
        run(*arguments)
        least[key] = min(least.get(key, math.inf), clock() - start)

    for _ in range(rounds):
        for name, decoders in ways.items():
            for way, decoder in enumerate(decoders):
                decoder.reset()
                measure((name, "prefill"), decoder, tokens[:_PROMPT])
                for step, token in enumerate(tokens[_PROMPT : _PROMPT + _DECODED, None]):
                    measure((name, f"way {way}, step {step}"), decoder, token)
        for _ in range(_DECODED // 2):
            measure(("memory", "read"), read)
    # Each step counts at its fastest, since few whole rounds pass undisturbed.
    for name, decoders in ways.items():
        least[name, "decode"] = min(
            sum(least[name, f"way {way}, step {step}"] for step in range(_DECODED))
            for way in range(len(decoders))
        )
    return least


def _speed_rows(least: Mapping[tuple[str, str], float], size: int, threads: int) -> list[list[str]]:
    memory = size / least["memory", "read"]
    rows = []
    for phase, count in (("prefill", _PROMPT), ("decode", _DECODED)):
        ours, theirs = (count / least[name, phase] for name in (_OURS, _THEIRS))
        share = (
            f"{ours * size / memory:.0%} of {memory / 1e9:.1f} GB/s" if phase == "decode" else ""
        )
        speeds = f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}"
        rows.append([f"{phase.title()}, {threads} thread{'s' * (threads > 1)}", *speeds, share])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.language_model", description=__doc__)
    add = parser.add_argument
    add("--cache", type=Path, default=models.DEFAULT_CACHE, metavar="DIR")
    add("--text", type=Path, default=_TEXT, help=f"to score, in UTF-8 (default: {_TEXT})")
    add("--windows", type=int, default=6, help=f"of {_WINDOW} tokens, to score (default: 6)")
    add(
        "--threads",
        type=int,
        nargs="+",
        default=[1, 2],
        help="default: 1 2; each needs an idle core",
    )
    add("--rounds", type=int, default=5, help="of which the fastest counts (default: 5)")
    add("--speed-only", action="store_true", help="leave out the perplexity")
    add("--publish", action="store_true", help="write the table into docs/language-models.md")
    arguments = parser.parse_args()
    if min(arguments.windows, arguments.rounds, *arguments.threads) < 1:
        parser.error("--windows, --rounds and --threads must be at least 1")
    if arguments.speed_only and arguments.publish:
        parser.error("--publish needs the perplexity")
    folder = arguments.cache / "language_model"
    folder.mkdir(parents=True, exist_ok=True)
    tokens = _read_tokens(arguments.text, arguments.windows * _WINDOW)
    windows = tokens.reshape(-1, _WINDOW)

    library = llama.install(folder / "packages")
    if not (q4_0 := folder / "q4_0.gguf").exists():
        llama.write_q4_0(library, _float_model(), q4_0)
    artifact = _compile(folder)
    size = artifact.manifest["memory"]["weights_bytes"]
    ways: dict[int, dict[str, list[Decoder]]] = {
        threads: {
            _OURS: [Compiled(artifact.path, threads)],
            _THEIRS: [llama.Llama(library, q4_0, threads, _CONTEXT, x) for x in (True, False)],
        }
        for threads in arguments.threads
    }

    for name in (_OURS, _THEIRS):
        _check(name, [decoder for own in ways.values() for decoder in own[name]], tokens[:32])
    sizes = size / 1e6, q4_0.stat().st_size / 1e6
    rows = [["Weights, MB", *(f"{x:.1f}" for x in sizes), f"{sizes[0] / sizes[1]:.2f}", ""]]
    if not arguments.speed_only:
        rows.append(_perplexity_row(ways[min(ways)], windows, folder))
    for threads, own in ways.items():
        read = bandwidth.reader(folder, size, threads)
        least = _least_times(own, read, tokens, arguments.rounds, threads)
        rows += _speed_rows(least, size, threads)
    version = f"llama.cpp Q4_0 (llama-cpp-python {library.__version__})"
    text = table(["", _OURS, version, "Ratio", "Memory bandwidth used"], rows)
    print(text)
    if arguments.publish:
        replace_section(DOCS / "language-models.md", "language model", text)


if __name__ == "__main__":
    main()
