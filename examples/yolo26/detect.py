"""Compiles YOLO26, lists what it finds in photographs, and draws the boxes."""

import argparse
from pathlib import Path

from PIL import Image

import ferrule
import yolo_boxes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an .onnx file from export.py")
    parser.add_argument("photos", type=Path, nargs="+", help="images of any size and format")
    parser.add_argument("--target", default="c_static", help="as for `ferrule compile`")
    parser.add_argument("--least-score", type=float, default=0.25, help="default: 0.25")
    parser.add_argument("--most", type=int, default=10, help="boxes per photograph (default: 10)")
    arguments = parser.parse_args()

    artifact = ferrule.compile(arguments.model, arguments.target)
    labels = arguments.model.with_name("labels.txt").read_text().splitlines()
    with ferrule.VirtualMachine(artifact.path) as vm:
        side = vm.interface.inputs[0].max_shape[-1]
        for path in arguments.photos:
            photo = Image.open(path)
            output = vm["main"](yolo_boxes.letterbox(photo, side))
            found = yolo_boxes.detections(output, photo, side, labels, arguments.least_score)
            shown, drawing = found[: arguments.most], path.with_suffix(".boxes.png")
            yolo_boxes.draw(photo, shown).save(drawing)
            print(f"{path.name}: {len(found)} boxes, {len(shown)} drawn in {drawing}")
            for detection in shown:
                print(f"  {detection}")


if __name__ == "__main__":
    main()
