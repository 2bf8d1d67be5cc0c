"""The networks, with seeded random weights, and an input for each."""

from __future__ import annotations

import itertools
from typing import Any

import torch
import torchvision
import transformers
from torch import Tensor, nn

from bench import architectures

Network = tuple[nn.Module, Tensor]


class _Part(nn.Module):
    """One entry of the dictionary that a model returns."""

    def __init__(self, model: nn.Module, key: str) -> None:
        super().__init__()
        self.model, self.key = model, key

    def forward(self, x: Tensor) -> Any:
        return self.model(x)[self.key]


class _UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.first = self._block(3, widths[0])
        self.down = nn.ModuleList(self._block(narrow, wide) for narrow, wide in pairs)
        self.up = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, 2) for narrow, wide in pairs)
        self.join = nn.ModuleList(self._block(2 * narrow, narrow) for narrow, _ in pairs)
        self.last = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def _block(inputs: int, outputs: int) -> nn.Module:
        layers: list[nn.Module] = []
        for width in (inputs, outputs):
            layers += [nn.Conv2d(width, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
        return nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Any:
        levels = [self.first(x)]
        for block in self.down:
            levels.append(block(nn.functional.max_pool2d(levels[-1], 2)))
        y = levels.pop()
        for up, join in zip(reversed(self.up), reversed(self.join), strict=True):
            y = join(torch.cat([levels.pop(), up(y)], 1))
        return self.last(y)


class _Heads(nn.Module):
    """An SSD up to its scores and boxes, of which random weights would leave none to select."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.backbone, self.head = model.backbone, model.head

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        heads = self.head(list(self.backbone(x).values()))
        return heads["cls_logits"].softmax(-1), heads["bbox_regression"]


class _Tagger(nn.Module):
    def __init__(self, features: int, width: int, classes: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(features, width, num_layers=2, bidirectional=True, batch_first=True)
        self.classes = nn.Linear(2 * width, classes)

    def forward(self, x: Tensor) -> Any:
        return self.classes(self.lstm(x)[0]).log_softmax(-1)


def _on_images(model: nn.Module, size: int) -> Network:
    return architectures.settle(model, size), architectures.images(1, size, seed=0)


def resnet() -> Network:
    return _on_images(torchvision.models.get_model("resnet18"), 224)


def mobilenet() -> Network:
    return _on_images(torchvision.models.get_model("mobilenet_v2"), 224)


def deeplab() -> Network:
    model = torchvision.models.get_model("deeplabv3_mobilenet_v3_large", weights_backbone=None)
    return _on_images(_Part(model, "out"), 384)


def unet() -> Network:
    return _on_images(_UNet((32, 64, 128, 256)), 128)


def video() -> Network:
    return torchvision.models.get_model("r3d_18"), torch.randn(1, 3, 8, 64, 64)


def vocoder() -> Network:
    configuration = transformers.SpeechT5HifiGanConfig(initializer_range=0.03)
    return transformers.SpeechT5HifiGan(configuration), torch.randn(1, 16, 80)


def detector() -> Network:
    model = torchvision.models.get_model("ssdlite320_mobilenet_v3_large", weights_backbone=None)
    return _on_images(_Heads(model), 320)


def recurrent() -> Network:
    return _Tagger(80, 256, 40), torch.randn(1, 200, 80)


def wav2vec2() -> Network:
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config())
    return _Part(model, "logits"), torch.randn(1, 32000)
