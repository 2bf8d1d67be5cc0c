"""The int8 networks of `bench.c7x`, each with its inputs and PyTorch's outputs for them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import ferrule
from bench.images import CALIBRATION_SEEDS, IMAGE_SIZE, noise_images
from bench.markdown import DOCS

CLASSIFIERS = (
    "resnet18",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "shufflenet_v2_x1_0",
    "googlenet",
    "squeezenet1_0",
)
MODEL_FILE, SAMPLES_FILE = "int8.onnx", "samples.npz"
_TOKENS = 128

Samples = Sequence[tuple[Any, ...]]
Recipe = tuple[Any, Samples, Samples]
"""A network, its inputs for calibration, and those to measure it on."""


def _with_images(network: Any) -> Recipe:
    import torch

    from bench import architectures

    calibration = [(architectures.images(1, IMAGE_SIZE, seed),) for seed in CALIBRATION_SEEDS]
    shape = (1, 3, IMAGE_SIZE, IMAGE_SIZE)
    return network, calibration, [(torch.from_numpy(noise_images(shape, s)),) for s in range(3)]


def _classifier(name: str) -> Recipe:
    from bench import architectures

    return _with_images(architectures.build(name, IMAGE_SIZE))


def _mobilenet_same() -> Recipe:
    """MobileNetV2, padded as TensorFlow pads: at stride 2, only below and to the right."""
    import torch

    network, calibration, inputs = _classifier("mobilenet_v2")
    for block in list(network.modules()):
        first = next(block.children(), None)
        if isinstance(first, torch.nn.Conv2d) and first.stride == (2, 2):
            first.padding = (0, 0)
            block[0] = torch.nn.Sequential(torch.nn.ZeroPad2d((0, 1, 0, 1)), first)
    return network, calibration, inputs


def _yolo() -> Recipe:
    """With its top-k head. Scores tie there, so the later outputs are what to compare."""
    import torch

    sys.path.append(str(DOCS.parent / "examples" / "yolo26"))
    import yolo_boxes
    import yolo_network

    photo = next(iter(yolo_network.photographs().values()))
    image = torch.from_numpy(yolo_boxes.letterbox(photo, yolo_network.SIDE))
    network = yolo_network.Detector(yolo_network.load()[0], candidates=True).eval()
    return network, [(x,) for x in yolo_network.calibration_inputs()], [(image,)]


def _minilm() -> Recipe:
    """Pretrained, on passages of this project's manual."""
    import torch
    import transformers

    class Encoder(torch.nn.Module):
        def __init__(self, model: Any) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: Any, mask: Any) -> Any:
            return self.model(ids, mask).last_hidden_state

    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenise = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name, attn_implementation="eager")
    passages = sorted((DOCS / "architecture.md").read_text().split("\n\n"), key=len)[-10:]
    batch = tokenise(
        passages, padding="max_length", truncation=True, max_length=_TOKENS, return_tensors="pt"
    )
    samples = list(zip(batch.input_ids.split(1), batch.attention_mask.split(1), strict=True))
    return Encoder(model).eval(), samples[2:], samples[:2]


OTHERS: dict[str, Callable[[], Recipe]] = {
    "mobilenet_v2_same": _mobilenet_same,
    "yolo26n": _yolo,
    "minilm": _minilm,
    "minilm_symmetric": _minilm,
}
_SYMMETRIC = {"minilm_symmetric"}


def export(name: str, folder: Path) -> None:
    """Writes the quantised model, and its samples: the inputs, and the last output of PyTorch
    without quantisation and with it. A name that is not in OTHERS is one of torchvision's.
    """
    import torch

    network, calibration, inputs = OTHERS[name]() if name in OTHERS else _classifier(name)
    program = ferrule.quantize(network, calibration, symmetric_activations=name in _SYMMETRIC)

    def last_outputs(run: Any) -> Any:
        results = [run(*sample) for sample in inputs]
        return np.stack([y[-1] if isinstance(y, tuple) else y for y in results])

    with torch.no_grad():
        exact, rounded = last_outputs(network), last_outputs(program.module())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MODEL_FILE).write_bytes(ferrule.torch.to_onnx(program).SerializeToString())
    columns = map(np.stack, zip(*inputs, strict=True))
    np.savez(folder / SAMPLES_FILE, *columns, exact=exact, rounded=rounded)
