"""Compiles ResNet-18 and classifies photographs with it."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import ferrule
import photos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an .onnx file from export.py")
    parser.add_argument("photos", type=Path, nargs="+", help="images of any size and format")
    arguments = parser.parse_args()

    artifact = ferrule.compile(arguments.model)
    labels = arguments.model.with_name("labels.txt").read_text().splitlines()
    with ferrule.VirtualMachine(artifact.path) as vm:
        for path in arguments.photos:
            logits = np.ravel(vm["main"](photos.to_tensor(Image.open(path))))
            best = logits.argmax()
            probability = 1 / np.exp(logits - logits[best]).sum()
            print(f"{path.name}: class {best} ({probability:.0%}): {labels[best]}")


if __name__ == "__main__":
    main()
