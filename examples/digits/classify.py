"""Draws three digits and reads them with the compiled demo model."""

import argparse
import sys

import numpy as np

import draw
import ferrule


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="what `ferrule compile digits.onnx` wrote")
    random = np.random.default_rng(3)
    values = [3, 8, 5]
    images = [draw.digit(value, random) for value in values]
    with ferrule.VirtualMachine(parser.parse_args().folder) as vm:
        answers = [int(np.argmax(vm["main"](image[None]))) for image in images]

    for row in zip(*map(draw.as_text, images), strict=True):
        print("".join(row).rstrip())
    print("".join(f"read as {answer}".center(draw.SIDE) for answer in answers).rstrip())
    return 0 if answers == values else 1


if __name__ == "__main__":
    sys.exit(main())
