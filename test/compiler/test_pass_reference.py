"""docs/passes.md says what the compiler does today."""

import json
import runpy

import numpy as np
import pytest
from onnx import TensorProto

import ferrule
from build_tree import ROOT, built
from c7x_models import small_network
from ferrule import ir
from ferrule.driver import compiler
from ferrule.transform import catalogue
from graphs import Graph


@pytest.fixture(scope="module")
def tool():
    return runpy.run_path(str(ROOT / "tools" / "pass_reference.py"))


@pytest.fixture(scope="module")
def pages(tool):
    built("bin/ferrule-opt")
    return tool["pages"]()


def test_it_is_current(pages):
    assert set((ROOT / "docs" / "passes").glob("*.md")) <= set(pages)
    for file, text in pages.items():
        assert file.read_text() == text, "run `python tools/pass_reference.py`"


def test_each_factory_has_an_example_and_a_place(pages):
    sections = [section for text in pages.values() for section in text.split("\n## ")]
    factories = [
        n for n, f in vars(catalogue).items() if getattr(f, "__module__", "") == catalogue.__name__
    ]
    for name in factories:
        (section,) = (s for s in sections if f"`ferrule.transform.{name}`" in s)
        assert "```mlir" in section, name
        assert ("Only where you add it" in section) == (name == "ForceNarrowIndexToInt32"), name


def float_model():
    """Narrow floats, long sums, attention and a Winograd convolution."""
    g = Graph()
    x = g.input("x", (8, 16))
    narrow = [g.Cast(x, to=to) for to in (TensorProto.FLOAT16, TensorProto.BFLOAT16)]
    outputs = [g.Softmax(g.MatMul(g.Mul(h, h), g.Transpose(h))) for h in narrow]
    outputs.append(g.Transpose(g.Cast(x, to=TensorProto.FLOAT8E4M3FN)))
    long = g.input("long", (4100, 16))
    outputs += [g.ReduceSum(long, [0]), g.ReduceSum(long), g.MatMul(g.Transpose(long), long)]
    image = g.Conv(g.input("image", (1, 16, 16, 16)), g.weights(16, 16, 3, 3), pads=[1] * 4)
    return g.model(*outputs, g.Add(g.DepthToSpace(image, blocksize=2), np.float32(1)))


@pytest.fixture
def changes(monkeypatch):
    """Gives whether each step of a compile changed the IR. No C compiler runs."""
    monkeypatch.setattr(compiler, "find_toolchain", lambda target: None)

    def measure(model, cpu):
        history = ferrule.compile(model, f"c_static -mcpu={cpu}").path / "history.json"
        steps = json.loads(history.read_text())["steps"]
        return {step["name"]: bool(step["counts"]) for step in steps}

    return measure


@pytest.mark.parametrize("cpu", ["x86-64-v3", "cortex-a76", "cortex-m7", "c7x -mmalib=1"])
def test_the_idle_passes_change_no_imported_model(tool, changes, cpu):
    idle = {name for names in tool["IDLE_ON_IMPORTED_MODELS"].values() for name in names}
    idle.remove("verify-sources")  # It runs after every step, and is none itself.
    for model in (float_model(), small_network()[0], ROOT / "examples/digits/digits_int8.onnx"):
        changed = changes(model, cpu)
        assert [name for name in idle if changed[name]] == []


def test_an_idle_pass_is_seen_to_change_loop_ir(changes):
    program = ir.parse("""
        func.func @main(%x: memref<1xbf16>, %y: memref<1xbf16> {ferrule.output}) {
          %c0 = arith.constant 0 : index
          %v = memref.load %x[%c0] : memref<1xbf16>
          %square = arith.mulf %v, %v : bf16
          memref.store %square, %y[%c0] : memref<1xbf16>
          return
        }""")
    assert changes(program, "generic")["bf16-compute-legalize"]
