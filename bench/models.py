"""Export the benchmark's models to ONNX, in f32 and in int8, into a cache folder."""

from __future__ import annotations

import argparse
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx
from numpy.typing import NDArray

from bench.images import CALIBRATION_SEEDS, IMAGE_SIZE, noise_images
from bench.runtimes.onnxruntime import open_as_written

if TYPE_CHECKING:
    import torch

TUNED = (
    "resnet18",
    "resnet50",
    "googlenet",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "shufflenet_v2_x1_0",
)
DEFAULT_CACHE = Path("build/bench")


def variants(model: str, cache: Path) -> dict[str, Path]:
    """The files of a model, by activation type: ``f32``, ``u8`` and ``s8``.

    ``model`` is a torchvision architecture, ``timm/NAME`` for pretrained weights, or the path of
    an f32 ONNX image model. Files that the cache lacks are made.
    """
    name = short_name(model)
    cache.mkdir(parents=True, exist_ok=True)
    files = {kind: cache / f"{name}_{kind}.onnx" for kind in ("u8", "s8")}
    source = float_file(model, cache)
    for kind, path in files.items():
        if not path.exists() or path.stat().st_mtime < source.stat().st_mtime:
            print(f"quantising {path}", flush=True)
            save(_quantise(source, kind), path)
    return {"f32": source, **files}


def float_file(model: str, cache: Path) -> Path:
    """The f32 file of `variants`, alone."""
    source = Path(model) if model.endswith(".onnx") else cache / f"{short_name(model)}.onnx"
    if not source.exists():
        if model.endswith(".onnx"):
            raise SystemExit(f"{model}: no such file")
        print(f"exporting {source}", flush=True)
        save(_export(model), source)
    return source


def short_name(model: str) -> str:
    """The name of a model in tables and in the cache."""
    return Path(model).name.removesuffix(".onnx")


def sample_inputs(path: Path, seeds: Sequence[int]) -> list[NDArray[np.float32]]:
    """Seeded images of the shape that the model takes; a symbolic batch is 1."""
    dims = onnx.load(path).graph.input[0].type.tensor_type.shape.dim
    shape = [dim.dim_value or 1 for dim in dims]
    return [noise_images(shape, seed) for seed in seeds]


def reference_outputs(path: Path, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
    """What the graph gives as written: ONNX Runtime with its optimiser off."""
    session = open_as_written(path)
    name = session.get_inputs()[0].name
    return np.stack([session.run(None, {name: x})[0] for x in inputs])


def save(model: onnx.ModelProto, path: Path) -> None:
    """Write through a rename, so that an interrupted run leaves no half file in the cache."""
    partial = path.with_suffix(".partial")
    partial.write_bytes(model.SerializeToString())
    partial.replace(path)


def _export(model: str) -> onnx.ModelProto:
    from bench import architectures

    if not model.startswith("timm/") and model not in architectures.names():
        raise SystemExit(f"{model}: not a torchvision architecture, timm/NAME or an .onnx file")
    network = architectures.build(model, IMAGE_SIZE)
    return to_onnx(network, architectures.images(1, IMAGE_SIZE, seed=0))


def to_onnx(
    network: torch.nn.Module, example: torch.Tensor, open_axes: Sequence[int] = ()
) -> onnx.ModelProto:
    """The network with the input `x` and the first output `y`, as the peers like it best."""
    import torch

    program = torch.onnx.export(
        network,
        (example,),
        input_names=["x"],
        output_names=["y"],
        opset_version=18,
        verbose=False,
        dynamic_shapes=[{axis: f"size{axis}" for axis in open_axes}] if open_axes else None,
    )
    assert program is not None
    result: onnx.ModelProto = program.model_proto
    _use_global_average_pool(result.graph)
    for node in result.graph.node:
        del node.metadata_props[:]
    return result


def _use_global_average_pool(graph: onnx.GraphProto) -> None:
    """Respell the exporter's mean over H and W.

    ONNX Runtime quantises GlobalAveragePool and keeps it in its blocked layout, but does neither
    for ReduceMean. Leaving the mean would slow the peer down for no fault of its own.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in graph.value_info}
    nodes = []
    for node in graph.node:
        if node.op_type != "ReduceMean" or node.input[-1] not in constants:
            nodes.append(node)
            continue
        axes = onnx.numpy_helper.to_array(constants[node.input[-1]])
        if ranks.get(node.input[0]) != 4 or sorted(axes.flatten() % 4) != [2, 3]:
            nodes.append(node)
            continue
        keeps = all(a.i for a in node.attribute if a.name == "keepdims")
        pooled = node.output[0] if keeps else f"{node.output[0]}_pooled"
        nodes.append(
            onnx.helper.make_node("GlobalAveragePool", node.input[:1], [pooled], node.name)
        )
        if not keeps:
            nodes.append(
                onnx.helper.make_node("Flatten", [pooled], node.output, f"{node.name}_flatten")
            )
    used = {name for node in nodes for name in node.input}
    kept = [tensor for tensor in graph.initializer if tensor.name in used]
    graph.ClearField("node")
    graph.node.extend(nodes)
    graph.ClearField("initializer")
    graph.initializer.extend(kept)


def _quantise(source: Path, kind: str) -> onnx.ModelProto:
    """ONNX Runtime's static quantizer with its defaults, but for per-channel weights."""
    from onnxruntime import quantization

    input_name = onnx.load(source).graph.input[0].name
    feeds = ({input_name: x} for x in sample_inputs(source, CALIBRATION_SEEDS))

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, NDArray[np.float32]] | None:
            return next(feeds, None)

    activation = quantization.QuantType.QUInt8 if kind == "u8" else quantization.QuantType.QInt8
    logging.getLogger().setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "model.onnx"
        quantization.quantize_static(
            onnx.load(source), output, Reader(), per_channel=True, activation_type=activation
        )
        return onnx.load(output)


def main(argv: Sequence[str] | None = None) -> None:
    """Fill the cache without measuring anything."""
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("models", nargs="*", default=TUNED, metavar="MODEL")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, metavar="DIR")
    arguments = parser.parse_args(argv)
    for model in arguments.models:
        variants(model, arguments.cache)


if __name__ == "__main__":
    main()
