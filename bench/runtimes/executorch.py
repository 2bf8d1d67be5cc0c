"""ExecuTorch with XNNPACK.

It cannot read ONNX, so it exports the same PyTorch module, and quantises it with its own quantizer
on the same calibration images.
"""

from importlib import metadata
from pathlib import Path

import torch
from executorch.extension.pybindings import portable_lib

from bench.images import CALIBRATION_SEEDS, IMAGE_SIZE
from bench.runtimes import Job, Model

VERSION = metadata.version("executorch")
CODE = ("executorch/",)


def build(job: Job) -> None:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
    from executorch.exir import to_edge_transform_and_lower
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    from bench import architectures

    if job.model.endswith(".onnx"):
        raise ValueError("it cannot read ONNX files")
    images = [architectures.images(1, IMAGE_SIZE, seed) for seed in CALIBRATION_SEEDS]
    program = torch.export.export(architectures.build(job.model, IMAGE_SIZE), (images[0],))
    if job.kind != "f32":
        settings = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True)
        quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(settings)
        observed = prepare_pt2e(program.module(), quantizer)
        for image in images:
            observed(image)
        program = torch.export.export(convert_pt2e(observed), (images[0],))
    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
    Path("model.pte").write_bytes(lowered.to_executorch().buffer)


def load(job: Job) -> Model:
    portable_lib._unsafe_reset_threadpool(job.threads)
    module = portable_lib._load_for_executorch(str(Path(job.folder, "model.pte")))
    return lambda x: module.forward([torch.from_numpy(x)])[0].numpy()
