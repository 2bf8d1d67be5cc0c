"""Holds the compiled ResNet-18, from Python and from C, to ONNX Runtime's answers."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

import ferrule
import photos
from photos import Tensor

CPUS = ["generic", "x86-64-v3", "x86-64-v4", "native"]

# Ferrule's numerical contract for a whole model.
F32_ERROR_LIMIT = 1e-3
INT8_DISTANCE_LIMIT = 1.2


def run_reference(model: Path, images: list[Tensor]) -> Tensor:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    return np.concatenate([session.run(None, {"image": image})[0] for image in images])


def run_c_program(compiled: Path, labels: Path, files: list[Path]) -> Tensor:
    with tempfile.TemporaryDirectory() as name:
        build = Path(name)
        configure = ["-S", str(Path(__file__).parent), "-B", name, f"-DMODEL_DIR={compiled}"]
        for arguments in (configure, ["--build", name]):
            subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)
        rows = []
        for file in files:
            command = [build / "classify", compiled / "weights.bin", labels, file, build / "logits"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            rows.append(np.fromfile(build / "logits", np.float32))
    return np.stack(rows)


def run_everywhere(model: Path, files: list[Path], images: list[Tensor]) -> dict[str, Tensor]:
    """The logits of all photographs, for each processor and each caller."""
    results = {}
    for cpu in CPUS:
        artifact = ferrule.compile(model, target=f"c_static -mcpu={cpu}", name="resnet18")
        try:
            vm = ferrule.VirtualMachine(artifact.path)
        except ferrule.Error as error:
            if cpu in ("generic", "native"):
                raise
            print(f"{cpu} is not checked: {error}")
            continue
        with vm:
            results[f"{cpu}, Python"] = np.concatenate([vm["main"](image) for image in images])
        results[f"{cpu}, C"] = run_c_program(artifact.path, model.with_name("labels.txt"), files)
    return results


def report(claim: str, holds: bool) -> bool:
    print(f"{'ok  ' if holds else 'FAIL'} {claim}", flush=True)
    return holds


def same_classes(logits: Tensor, reference: Tensor) -> bool:
    return np.array_equal(logits.argmax(1), reference.argmax(1))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what export.py wrote")
    folder = parser.parse_args().folder
    files = sorted(folder.glob("*.ppm"))
    if not files:
        parser.error(f"{folder} has no photographs; run export.py first")
    images = [photos.to_tensor(Image.open(file)) for file in files]
    f32, int8 = folder / "resnet18.onnx", folder / "resnet18_int8.onnx"
    exact, quantised = run_reference(f32, images), run_reference(int8, images)
    print(f"ONNX Runtime's classes: f32 {exact.argmax(1)}, int8 {quantised.argmax(1)}")

    verdicts = []
    for way, logits in run_everywhere(f32, files, images).items():
        error = (np.abs(logits - exact).max(1) / np.abs(exact).max(1)).max()
        claim = f"f32  {way:18} classes {logits.argmax(1)}, error {error:.1e} of the largest logit"
        verdicts.append(report(claim, same_classes(logits, exact) and error <= F32_ERROR_LIMIT))

    results = run_everywhere(int8, files, images)
    for way, logits in results.items():
        ratio = float(np.linalg.norm(logits - exact) / np.linalg.norm(quantised - exact))
        claim = f"int8 {way:18} classes {logits.argmax(1)}, {ratio:.3f} times as far from f32"
        holds = same_classes(logits, quantised) and ratio <= INT8_DISTANCE_LIMIT
        verdicts.append(report(claim, holds))
    identical = len({logits.tobytes() for logits in results.values()}) == 1
    verdicts.append(report(f"int8 is bit-identical in all {len(results)} runs", identical))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
