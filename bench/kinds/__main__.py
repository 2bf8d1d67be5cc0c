"""Times models of many kinds on one thread, beside ONNX Runtime and OpenVINO, in turns."""

from __future__ import annotations

import functools
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from bench import command
from bench.kinds import files
from bench.markdown import DOCS, replace_section, table
from bench.race import HEADER, Case, measure, stateless

_TITLES = {
    "deeplab": "DeepLabV3 on MobileNetV3, 384x384",
    "unet": "U-Net, 128x128, after `quantize_dynamic`",
    "video": "R3D-18, 8 frames of 64x64",
    "vocoder": "HiFi-GAN, 16 frames",
    "detector": "SSDLite on MobileNetV3, 320x320",
    "recurrent": "bidirectional LSTM, 2 x 256, 200 steps",
    "wav2vec2": "wav2vec2-base, 2 s",
}


def _exported(name: str, cache: Path) -> Case:
    file, example = files.exported(name, cache)
    return stateless(_TITLES[name], file, {"x": example})


def _dynamic(name: str, cache: Path) -> Case:
    from onnxruntime import quantization

    original, example = files.exported(name, cache)
    file = cache / f"{name}_dynamic.onnx"
    if not file.exists():
        # ONNX Runtime's ConvInteger is fastest on these.
        quantization.quantize_dynamic(original, file, weight_type=quantization.QuantType.QUInt8)
    return stateless(_TITLES[name], file, {"x": example}, original=original)


def _minilm(cache: Path) -> Case:
    feeds = files.tokens()
    file, original = files.minilm("model_quantized"), files.minilm("model")
    shapes = dict.fromkeys(feeds, (1, (1, files.TOKENS)))
    return stateless(f"MiniLM, quantised, {files.TOKENS} tokens", file, feeds, shapes, original)


_CASES: dict[str, Callable[[Path], Case]] = {
    **{name: functools.partial(_exported, name) for name in _TITLES},
    "unet": functools.partial(_dynamic, "unet"),
    "minilm": _minilm,
}


def main() -> None:
    names, arguments = command.parse_arguments("kinds", __doc__, _CASES, 5, "performance.md")
    results = []
    for name in names:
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
