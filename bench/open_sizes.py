"""Times models compiled with open sizes beside the same models compiled for the size of the run."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import ferrule
from bench import command
from bench.kinds import files
from bench.markdown import DOCS, replace_section, table
from bench.measure import check_outputs
from bench.runtimes import onnxruntime
from bench.turns import time_in_turns

Model = tuple[str, Path, dict[str, Any]]


def _exported(name: str, title: str, axes: tuple[int, ...], cache: Path) -> Model:
    file, example = files.exported(name, cache, axes)
    return title, file, {"x": example}


def _minilm(cache: Path) -> Model:
    return f"MiniLM, {files.TOKENS} tokens", files.minilm("model"), files.tokens()


_MODELS: dict[str, Callable[[Path], Model]] = {
    **{
        name: functools.partial(_exported, name, title, axes)
        for name, title, axes in [
            ("resnet", "ResNet-18, 224x224", (2, 3)),
            ("mobilenet", "MobileNetV2, 224x224", (2, 3)),
            ("unet", "U-Net, 128x128", (2, 3)),
            ("vocoder", "HiFi-GAN, 16 frames", (1,)),
            ("wav2vec2", "wav2vec2-base, 2 s", (1,)),
        ]
    },
    "minilm": _minilm,
}


def _measure(title: str, file: Path, feeds: dict[str, Any], seconds: float) -> list[str]:
    expected = onnxruntime.open_session(str(file), 1).run(None, feeds)[0]
    inputs = list(feeds.values())
    runs = []
    for shapes in ({name: array.shape for name, array in feeds.items()}, None):
        machine = ferrule.VirtualMachine(ferrule.compile(file, shapes=shapes).path)
        runs.append(functools.partial(machine.run, inputs))
        check_outputs(np.array(runs[-1]()[0]), {"f32": expected}, "f32", ours=True)
    fixed, opened = time_in_turns(runs, seconds)
    return [title, f"{fixed * 1e3:.1f}", f"{opened * 1e3:.1f}", f"{opened / fixed:.2f}"]


def main() -> None:
    names, arguments = command.parse_arguments("open_sizes", __doc__, _MODELS, 4, "dynamic.md")
    rows = []
    for name in names:
        rows.append(_measure(*_MODELS[name](arguments.cache), arguments.seconds))
        print(*rows[-1], sep="\t", file=sys.stderr)
    text = table(("Model", "Fixed", "Open", "Ratio"), rows)
    print(text)
    if arguments.publish:
        replace_section(DOCS / "dynamic.md", "open-sizes", text)


if __name__ == "__main__":
    main()
