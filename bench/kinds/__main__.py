"""Times models of many kinds on one thread, beside ONNX Runtime and OpenVINO, in turns."""

from __future__ import annotations

import argparse
import functools
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from bench import models
from bench.markdown import DOCS, replace_section, table
from bench.race import HEADER, Case, measure, stateless

_TOKENS = 128
_TITLES = {
    "deeplab": "DeepLabV3 on MobileNetV3, 384x384",
    "unet": "U-Net, 128x128, after `quantize_dynamic`",
    "video": "R3D-18, 8 frames of 64x64",
    "vocoder": "HiFi-GAN, 16 frames",
    "detector": "SSDLite on MobileNetV3, 320x320",
    "recurrent": "bidirectional LSTM, 2 x 256, 200 steps",
    "wav2vec2": "wav2vec2-base, 2 s",
}


def _export(name: str, file: Path, example: Path) -> None:
    import torch

    from bench.kinds import networks

    print(f"exporting {file}", file=sys.stderr)
    torch.manual_seed(0)
    network, x = getattr(networks, name)()
    np.save(example, x.numpy())
    models.save(models.to_onnx(network.eval(), x), file)


def _exported(name: str, cache: Path) -> Case:
    file, example = cache / f"{name}.onnx", cache / f"{name}.npy"
    if not file.exists():
        _export(name, file, example)
    return stateless(_TITLES[name], file, {"x": np.load(example)})


def _dynamic(name: str, cache: Path) -> Case:
    from onnxruntime import quantization

    original, example = cache / f"{name}.onnx", cache / f"{name}.npy"
    file = cache / f"{name}_dynamic.onnx"
    if not file.exists():
        _export(name, original, example)
        # ONNX Runtime's ConvInteger is fastest on these.
        quantization.quantize_dynamic(original, file, weight_type=quantization.QuantType.QUInt8)
    return stateless(_TITLES[name], file, {"x": np.load(example)}, original=original)


def _minilm(cache: Path) -> Case:
    ids = np.random.default_rng(0).integers(1000, 30000, (1, _TOKENS))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    file, original = (
        Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))
        for name in ("model_quantized", "model")
    )
    shapes = dict.fromkeys(feeds, (1, (1, _TOKENS)))
    return stateless(f"MiniLM, quantised, {_TOKENS} tokens", file, feeds, shapes, original)


_CASES: dict[str, Callable[[Path], Case]] = {
    **{name: functools.partial(_exported, name) for name in _TITLES},
    "unet": functools.partial(_dynamic, "unet"),
    "minilm": _minilm,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.kinds", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="MODEL", help=f"default: {' '.join(_CASES)}")
    add("--cache", type=Path, default=models.DEFAULT_CACHE, metavar="DIR")
    add("--seconds", type=float, default=5, help="to time each model for (default: 5)")
    add("--publish", action="store_true", help="write the table into docs/performance.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(_CASES):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    arguments.cache.mkdir(parents=True, exist_ok=True)
    results = []
    for name in arguments.cases or _CASES:
        results.append(measure(_CASES[name](arguments.cache), arguments.seconds))
        print(*results[-1].cells(), sep="\t", file=sys.stderr)
    mean = statistics.geometric_mean(result.speed_up for result in results)
    rows = [result.cells() for result in results]
    text = f"{table(HEADER, rows)}\n\nThe geometric mean speed-up is **{mean:.2f}**."
    print(text)
    if arguments.publish:
        replace_section(DOCS / "performance.md", "kinds", text)


if __name__ == "__main__":
    main()
