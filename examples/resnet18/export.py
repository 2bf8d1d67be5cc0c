"""Exports timm's pretrained ResNet-18 to ONNX, in f32 and int8, with labels and photographs."""

import argparse
from pathlib import Path

import timm
import torch
from onnxruntime import quantization
from timm.data import ImageNetInfo

import photos

MODEL = "resnet18.a1_in1k"


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self) -> None:
        self._photos = map(photos.to_tensor, photos.for_calibration())

    def get_next(self) -> dict[str, photos.Tensor] | None:
        photo = next(self._photos, None)
        return None if photo is None else {"image": photo}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write them")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    torch.onnx.export(
        timm.create_model(MODEL, pretrained=True).eval(),
        (torch.zeros(1, 3, photos.SIDE, photos.SIDE),),
        folder / "resnet18.onnx",
        input_names=["image"],
        output_names=["logits"],
        external_data=False,
        verbose=False,
    )
    quantization.quantize_static(
        folder / "resnet18.onnx",
        folder / "resnet18_int8.onnx",
        Calibration(),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )
    classes = ImageNetInfo()
    labels = (classes.index_to_description(index) for index in range(classes.num_classes()))
    (folder / "labels.txt").write_text("".join(f"{label}\n" for label in labels))
    for name, photo in photos.to_classify().items():
        photos.crop(photo).save(folder / f"{name}.ppm")
    print(f"wrote resnet18.onnx, resnet18_int8.onnx, labels.txt and photographs to {folder}")


if __name__ == "__main__":
    main()
