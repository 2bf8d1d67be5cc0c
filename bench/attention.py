"""Times three transformers in f32 on one thread, beside ONNX Runtime and OpenVINO, in turns."""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

import ferrule
from bench import models
from bench.markdown import DOCS, replace_section, table
from bench.measure import check_outputs
from bench.process import RuntimeFailedError
from bench.runtimes import Array, onnxruntime, openvino

_TOKENS = 128
_DECODED_TOKENS = 64
_EXPORT_DECODER = Path(__file__).parents[1] / "examples/distilgpt2/export.py"
_PEERS = ("ONNX Runtime", "OpenVINO")

Run = Callable[[], Any]


@dataclass(frozen=True)
class Case:
    title: str
    runs: dict[str, list[Run]]
    """For each runtime, the ways in which it can run the model. The fastest counts."""
    steps: int = 1


def _stateless(title: str, file: Path, feeds: dict[str, Any], shapes: Any = None) -> Case:
    ours = ferrule.VirtualMachine(ferrule.compile(file, shapes=shapes).path)["main"]
    session = onnxruntime.open_session(str(file), 1)
    request = openvino.open_request(str(file), 1, "f32")
    return Case(
        title,
        {
            "Ferrule": [lambda: ours(*feeds.values())],
            "ONNX Runtime": [lambda: session.run(None, feeds)[0]],
            "OpenVINO": [lambda: request.infer(feeds, share_inputs=True, share_outputs=True)[0]],
        },
    )


def minilm(cache: Path) -> Case:
    """Ferrule's module is the one that serves every length."""
    ids = np.random.default_rng(0).integers(1000, 30000, (1, _TOKENS))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    file = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    shapes = dict.fromkeys(feeds, (1, (1, _TOKENS)))
    return _stateless(f"MiniLM, {_TOKENS} tokens", file, feeds, shapes)


def vit(cache: Path) -> Case:
    file = models.float_file("vit_b_16", cache)
    return _stateless("ViT-B/16", file, {"x": models.sample_inputs(file, [0])[0]})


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


def measure(case: Case, seconds: float) -> list[str]:
    """A row of the table. Every output is checked against ONNX Runtime's first."""
    references = {"f32": np.array(case.runs["ONNX Runtime"][0]())}
    turns: list[tuple[str, Run, list[float]]] = []
    for name, runs in case.runs.items():
        for run in runs:
            try:
                check_outputs(np.array(run()), references, "f32", ours=name == "Ferrule")
            except RuntimeFailedError as error:
                print(f"{case.title}, {name}, way {runs.index(run) + 1}: {error}", file=sys.stderr)
            else:
                turns.append((name, run, []))
        if not turns or turns[-1][0] != name:
            raise SystemExit(f"{case.title}: {name} has no right result to time")
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(turns[0][2]) < 3:
        for _, run, samples in turns:
            start = time.perf_counter()
            run()
            samples.append((time.perf_counter() - start) / case.steps)
        turns.append(turns.pop(0))
    best = {
        runtime: min(statistics.median(samples) for name, _, samples in turns if name == runtime)
        for runtime in case.runs
    }
    speed_up = min(best[peer] for peer in _PEERS) / best["Ferrule"]
    return [case.title, *(f"{value * 1e3:.1f}" for value in best.values()), f"{speed_up:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.attention", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="MODEL", help=f"default: {' '.join(_CASES)}")
    add("--cache", type=Path, default=models.DEFAULT_CACHE, metavar="DIR")
    add("--seconds", type=float, default=15, help="to time each model for (default: 15)")
    add("--publish", action="store_true", help="write the table into docs/transformers.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(_CASES):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    arguments.cache.mkdir(parents=True, exist_ok=True)
    names = arguments.cases or _CASES
    rows = [measure(_CASES[name](arguments.cache), arguments.seconds) for name in names]
    text = table(["Model", "Ferrule", *_PEERS, "Speed-up"], rows)
    print(text)
    if arguments.publish:
        replace_section(DOCS / "transformers.md", "times", text)


if __name__ == "__main__":
    main()
