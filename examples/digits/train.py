"""Trains the demo model, and writes digits.onnx and digits_int8.onnx beside this file."""

import re
from pathlib import Path

import onnx
import torch
from onnxruntime import quantization
from torch import nn

import draw

FOLDER = Path(__file__).resolve().parent
TRAINING_IMAGES, HELD_OUT_IMAGES, CALIBRATION_IMAGES = 10000, 2000, 200
EPOCHS, BATCH = 4, 50


def convolution(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
    )


class Digits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = convolution(1, 8, 3)
        self.reduce = convolution(8, 16, 3, stride=2)
        self.depthwise = convolution(16, 16, 3, groups=16)
        self.pointwise = convolution(16, 16, 1)
        self.widen = convolution(16, 32, 3, stride=2)
        self.classify = nn.Linear(32, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = torch.relu(self.stem(image))
        x = nn.functional.max_pool2d(x, 2)
        x = torch.relu(self.reduce(x))
        branch = torch.relu(self.depthwise(x))
        x = torch.relu(x + self.pointwise(branch))
        x = torch.relu(self.widen(x))
        x = nn.functional.adaptive_avg_pool2d(x, 1).flatten(1)
        logits: torch.Tensor = self.classify(x)
        return logits


def train() -> Digits:
    torch.manual_seed(0)
    images, values = map(torch.from_numpy, draw.digits(TRAINING_IMAGES, seed=0))
    model = Digits()
    optimizer = torch.optim.AdamW(model.parameters())
    steps = EPOCHS * TRAINING_IMAGES // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(TRAINING_IMAGES).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), values[batch]).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


def export(model: Digits, path: Path) -> None:
    example = torch.zeros(1, 1, draw.SIDE, draw.SIDE)
    torch.onnx.export(
        model, (example,), path, input_names=["image"], output_names=["logits"], external_data=False
    )
    # Of the exporter's notes, keep each node's line in this file, without this machine's folders.
    exported = onnx.load(path)
    del exported.graph.metadata_props[:]
    for node in exported.graph.node:
        notes = "\n".join(note.value for note in node.metadata_props)
        del node.metadata_props[:]
        if line := re.search(r'train\.py", line \d+, in forward', notes):
            node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=f'File "{line[0]}')
    for value in exported.graph.value_info:
        del value.metadata_props[:]
    onnx.save(exported, path)


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self) -> None:
        self._images = iter(draw.digits(CALIBRATION_IMAGES, seed=1)[0])

    def get_next(self) -> dict[str, draw.Image] | None:
        image = next(self._images, None)
        return None if image is None else {"image": image[None]}


def main() -> None:
    model = train()
    images, values = map(torch.from_numpy, draw.digits(HELD_OUT_IMAGES, seed=2))
    correct = int((model(images).argmax(1) == values).sum())
    print(f"{correct} of {HELD_OUT_IMAGES} held-out images are classified correctly")
    export(model, FOLDER / "digits.onnx")
    quantization.quantize_static(
        FOLDER / "digits.onnx",
        FOLDER / "digits_int8.onnx",
        Calibration(),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
    )


if __name__ == "__main__":
    main()
