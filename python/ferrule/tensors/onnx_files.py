"""Moves ONNX models between files and memory, with weights of any size."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from onnx import external_data_helper

from ..host.environment import scratch_folder
from ..host.output_file import writing

# Protobuf's limit is 2 GiB, of which the nodes need some.
LARGEST_MESSAGE = 2**31 - 2**26
# Shape inference reads small tensors, and only from the model itself.
_LEAST_EXTERNAL_BYTES = 1024


def _tensors_in(message: Any) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors_in(item)


def load_model(path: Path) -> onnx.ModelProto:
    """In a Hugging Face cache, the model and its data are both links into one other folder."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    home = path.resolve().parent
    for tensor in filter(external_data_helper.uses_external_data, _tensors_in(model)):
        folder = path.parent
        for entry in tensor.external_data:
            if (
                entry.key == "location"
                and (file := (folder / entry.value).resolve()).parent == home
            ):
                folder, entry.value = home, file.name
        external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
    return model


def is_large(model: onnx.ModelProto) -> bool:
    """Whether its weights may be too many for one message."""
    sizes = (
        math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        for tensor in _tensors_in(model)
        if tensor.data_type
    )
    return sum(sizes) > LARGEST_MESSAGE


def save_model(model: onnx.ModelProto, path: Path) -> int:
    """Returns the bytes written. The weights of a large model go into a file beside `path`."""
    with writing(path) as stream:
        if not is_large(model):
            return stream.write(model.SerializeToString())
        outline = onnx.ModelProto()
        outline.CopyFrom(model)
        file = path.with_name(f"{path.name}.data")
        with writing(file) as data:
            for tensor in _tensors_in(outline):
                if len(raw := tensor.raw_data) >= _LEAST_EXTERNAL_BYTES:
                    external_data_helper.set_external_data(tensor, file.name, data.tell(), len(raw))
                    tensor.ClearField("raw_data")
                    data.write(raw)
            return data.tell() + stream.write(outline.SerializeToString())


@contextlib.contextmanager
def serialised(model: onnx.ModelProto) -> Iterator[bytes | str]:
    """What ONNX Runtime loads: the model's bytes, or the path of a large model."""
    if not is_large(model):
        yield model.SerializeToString()
        return
    with scratch_folder() as folder:
        save_model(model, folder / "model.onnx")
        yield str(folder / "model.onnx")
