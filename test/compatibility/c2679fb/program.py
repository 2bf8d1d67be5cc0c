"""Uses the Python package as its manual described it. The argument is the folder of models."""

import sys
from pathlib import Path

import numpy as np

import ferrule
from ferrule import ir, reference, transform
from ferrule.c7x import C7xVirtualMachine
from ferrule.contract import compare_float
from ferrule.source import open_source

TARGET = "c_static -mcpu=generic"
folder = Path(sys.argv[1])
frame = np.float32([[1, 2, 3, 4]])


def show(row):
    print(*(f"{value:g}" for value in row.ravel()))


with ferrule.VirtualMachine(folder / "state", threads=2) as vm:
    for (doubled,) in vm.stream([[frame], [frame]]):
        show(doubled)
    assert vm.state["total"].tolist() == [[8, 2, 4, 6]]
    vm.reset_state()
    show(vm["main"](frame))
    assert len(vm.measure([frame], 3).seconds) == 3

with C7xVirtualMachine(folder / "state" / "lib0.out") as board:
    shared = board.create_input((1, 4), "float32")
    shared[...] = frame
    show(board["main"](frame))
    show(board.run_nocopy(shared).copy())
    board.reset_state()
    show(board["main"](frame))

convolutions = []


@transform.function_pass
def count_convolutions(function, module, context):
    convolutions.extend(op.name for op in function.walk("nn.conv"))


model = folder / "classifier.onnx"
images = np.random.default_rng(0).standard_normal((4, 3, 8, 8)).astype(np.float32)
shapes = {"image": ((1, 4), 3, 8, 8)}
artifact = ferrule.compile(
    model, TARGET, None, shapes, name="mine", passes=[count_convolutions.after("import")]
)
assert convolutions == ["nn.conv"]
assert ferrule.Artifact.load(artifact.path).manifest["memory"]["arena_bytes"] > 0
expected = reference.onnx_runtime(reference.load_onnx(open_source(model)))([images])
with ferrule.VirtualMachine(artifact.path) as vm:
    assert compare_float(vm.run([images]), expected).passed
    try:
        vm["main"](images.astype(np.float64))
    except ferrule.InputError:
        pass
    else:
        sys.exit("an input of the wrong type was taken")

assert {"import", "bufferize", "tile-layers"} <= set(ferrule.pipeline_steps(TARGET))
module = ir.load(model, after="bufferize", target=TARGET, shapes=shapes)
ir.assert_structural_equal(module, ir.parse(module.text()))

prepared = ferrule.onnx_backend.prepare(ferrule.quantize(model, images[:, None]), target=TARGET)
(scores,) = prepared.run([images])
assert compare_float([scores], expected, 0.1).passed
