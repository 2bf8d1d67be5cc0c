"""cg_main_dsp, called with objects laid out byte by byte as TI's firmware lays them out."""

import ctypes
import re
import struct

import numpy as np
import pytest

from graphs import Graph
from running import assert_close, compile_for, onnx_runtime, random_inputs

TENSOR, TUPLE = 70, 71
ANY = struct.Struct("<iIQ")
# The object header, then a DLTensor.
TENSOR_OBJECT = struct.Struct("<iiQ QiiiBBHQQQ")
CODES = "iuf"
ERROR_DTYPE, ERROR_SHAPE = 3, 4


def read(address, layout):
    return layout.unpack(ctypes.string_at(address, layout.size))


def read_value(tag, address):
    if tag == TUPLE:
        own_tag, _, _, count = read(address, struct.Struct("<iiQi"))
        assert own_tag == TUPLE
        elements = (read(address + 24 + index * ANY.size, ANY) for index in range(count))
        return [read_value(tag, element) for tag, _, element in elements]
    own_tag, _, _, data, _, _, rank, code, bits, lanes, shape, _, _ = read(address, TENSOR_OBJECT)
    assert (tag, own_tag, lanes) == (TENSOR, TENSOR, 1)
    extents = read(shape, struct.Struct(f"<{rank}q"))
    content = ctypes.string_at(data, int(np.prod(extents)) * bits // 8)
    return np.frombuffer(content, f"{CODES[code]}{bits // 8}").reshape(extents)


def call(artifact, arrays, misalignment=0, tag=TENSOR):
    """Returns the status, and the output if there is one."""
    alive = []

    def place(data, offset=0):
        alive.append(ctypes.create_string_buffer(bytes(offset) + data))
        return ctypes.addressof(alive[-1]) + offset

    values = b""
    for array in arrays:
        data = place(array.tobytes(), misalignment)
        shape = place(struct.pack(f"<{array.ndim}q", *array.shape))
        dtype = (CODES.index(array.dtype.kind), array.itemsize * 8, 1)
        tensor = TENSOR_OBJECT.pack(TENSOR, 1, 0, data, 0, 0, array.ndim, *dtype, shape, 0, 0)
        values += ANY.pack(tag, 0, place(tensor))
    output = place(bytes(ANY.size))
    entry = ctypes.CDLL(str(artifact.path / "lib0.out")).cg_main_dsp
    status = entry(ctypes.c_void_p(place(values)), len(arrays), None, ctypes.c_void_p(output))
    result_tag, _, address = read(output, ANY)
    return status, read_value(result_tag, address) if result_tag else None


@pytest.mark.parametrize("misalignment", [0, 1, 4])
def test_one_output_is_a_tensor(cnn, cnn_artifact, misalignment):
    inputs = random_inputs(cnn_artifact, seed=misalignment)
    status, output = call(cnn_artifact, inputs, misalignment)
    assert status == 0
    assert_close(output, onnx_runtime(cnn, inputs)[0])


def test_several_outputs_are_a_tuple_with_this_runs_shapes():
    g = Graph()
    x, k = g.input("x", ("n", 5)), g.input("k", ("n", 1), np.int32)
    model = g.model(g.Relu(x), g.Add(k, k))
    artifact = compile_for(model, shapes={"x": "1..4x5", "k": "1..4x1"})
    for n in (4, 2):
        inputs = [np.linspace(-1, 1, n * 5, dtype="f4").reshape(n, 5), np.full((n, 1), 7, "i4")]
        status, outputs = call(artifact, inputs, misalignment=3)
        assert status == 0
        for actual, expected in zip(outputs, onnx_runtime(model, inputs), strict=True):
            assert_close(actual, expected)
    assert call(artifact, [inputs[0], np.zeros((3, 1), "i4")]) == (ERROR_SHAPE, None)


def test_the_module_validates_what_the_firmware_does_not(cnn_artifact):
    (x,) = random_inputs(cnn_artifact)
    assert call(cnn_artifact, []) == call(cnn_artifact, [x, x]) == (-1, None)
    assert call(cnn_artifact, [x.view(np.int32)]) == (ERROR_DTYPE, None)
    assert call(cnn_artifact, [x], tag=1) == (ERROR_DTYPE, None)
    for wrong in (x[0], x[:, :, :8], x.reshape(1, 3, 8, 32), x.reshape((1,) * 9 + (-1,))):
        assert call(cnn_artifact, [wrong]) == (ERROR_SHAPE, None)


def test_the_layer_profile_is_printed_in_the_firmwares_layout(cnn, capfd):
    artifact = compile_for(cnn, "native -profile-layers=1")
    assert call(artifact, random_inputs(artifact))[0] == 0
    ctypes.CDLL(str(artifact.path / "lib0.out")).TVMPrintLayerProfile()
    ctypes.CDLL(None).fflush(None)
    heading, *rows, total = capfd.readouterr().out.splitlines()
    parsed = [re.fullmatch(r"\[[ \d]{3}\] (.{40,}) (\d+) cycles", row) for row in rows]
    assert heading == "===== TVM Layer Profile ====="
    assert [row[1].strip() for row in parsed] == [x["name"] for x in artifact.manifest["layers"]]
    cycles = sum(int(row[2]) for row in parsed)
    assert cycles > 0
    assert total == f"Total: {cycles} cycles ({len(rows)} layers)"
