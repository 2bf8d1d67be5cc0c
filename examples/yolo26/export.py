"""Exports YOLO26n to ONNX, in f32 and int8, with its labels and two photographs."""

import argparse
from pathlib import Path

import onnx

import yolo_network
from ferrule.torch import from_exported_program


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write them")
    parser.add_argument("--weights", type=Path, help="a yolo26n.pt (default: random weights)")
    parser.add_argument("--side", type=int, default=yolo_network.SIDE, help="a multiple of 32")
    arguments = parser.parse_args()
    folder, side = arguments.folder, arguments.side
    folder.mkdir(parents=True, exist_ok=True)

    model, labels = yolo_network.load(arguments.weights, side)
    program = yolo_network.export(yolo_network.Detector(model), side)
    onnx.save(from_exported_program(program), folder / "yolo26n.onnx")
    quantised = yolo_network.quantise(program, side)
    onnx.save(from_exported_program(quantised), folder / "yolo26n_int8.onnx")
    (folder / "labels.txt").write_text("".join(f"{label}\n" for label in labels))
    for name, photo in yolo_network.photographs().items():
        photo.save(folder / f"{name}.jpg", quality=95)
    print(f"wrote yolo26n.onnx, yolo26n_int8.onnx, labels.txt and photographs to {folder}")
    if arguments.weights is None:
        print("The weights are random, so the boxes mean nothing; pass --weights for real ones.")


if __name__ == "__main__":
    main()
