"""Runs a compiled YOLO26 on the compute service. A laptop and a board differ only in lib0.out."""

import argparse
import sys
from pathlib import Path

from PIL import Image

import ferrule
import yolo_boxes
from ferrule.c7x import C7xVirtualMachine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", type=Path, help="the lib0.out from `ferrule compile`")
    parser.add_argument("labels", type=Path, help="labels.txt from export.py")
    parser.add_argument("photos", type=Path, nargs="+", help="images of any size and format")
    parser.add_argument("--side", type=int, default=640, help="as for export.py (default: 640)")
    parser.add_argument("--least-score", type=float, default=0.25, help="default: 0.25")
    parser.add_argument("--most", type=int, default=10, help="boxes per photograph (default: 10)")
    arguments = parser.parse_args()
    side, labels = arguments.side, arguments.labels.read_text().splitlines()

    with C7xVirtualMachine(arguments.module) as vm:
        print(f"running on {vm.transport}")
        image = vm.create_input((1, 3, side, side), "float32")
        for path in arguments.photos:
            photo = Image.open(path)
            image[...] = yolo_boxes.letterbox(photo, side)
            # The output stays in shared memory, and is done with before the next run.
            output = vm.run_nocopy(image)
            found = yolo_boxes.detections(output, photo, side, labels, arguments.least_score)
            print(f"{path.name}: {len(found)} boxes, in {vm.last_cycles} cycles")
            for detection in found[: arguments.most]:
                print(f"  {detection}")


if __name__ == "__main__":
    try:
        main()
    except (ferrule.Error, OSError) as error:
        sys.exit(f"detect_on_service.py: {error}")
