"""PyTorch to ONNX: values against PyTorch, and the locations that the importer reads."""

import inspect

import numpy as np
import onnx
import onnxruntime
import pytest

from ferrule.errors import CompileError

torch = pytest.importorskip("torch")
nn = torch.nn

from ferrule.torch import from_exported_program, to_onnx  # noqa: E402


@torch.library.custom_op("ferrule_test::first", mutates_args=())
def first(x: torch.Tensor) -> torch.Tensor:
    return x + 1


@torch.library.custom_op("ferrule_test::second", mutates_args=())
def second(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x + 1, x + 2


first.register_fake(torch.empty_like)
second.register_fake(lambda x: (torch.empty_like(x), torch.empty_like(x)))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU6())

    def forward(self, x):
        y = self.body(x)
        return x + y


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()

    def forward(self, x):
        return self.block(self.block(x)).mean((2, 3))


class Untranslatable(nn.Module):
    def forward(self, x):
        y = first(x)
        a, b = second(y.relu())
        return first(a * b)


def line_of(function, text):
    lines, start = inspect.getsourcelines(function)
    return start + next(index for index, line in enumerate(lines) if text in line)


def run_onnx(model, *inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [value.name for value in session.get_inputs()]
    return session.run(None, {name: x.numpy() for name, x in zip(names, inputs, strict=True)})


def test_values_names_and_lines_survive_a_pt2_file(tmp_path):
    torch.manual_seed(0)
    net, x = Net().eval(), torch.randn(1, 3, 8, 8)
    torch.export.save(torch.export.export(net, (x,)), tmp_path / "net.pt2")
    model = from_exported_program(tmp_path / "net.pt2")

    onnx.checker.check_model(model, full_check=True)
    np.testing.assert_allclose(run_onnx(model, x)[0], net(x).detach(), atol=1e-5)
    places = {n.name: {e.key: e.value for e in n.metadata_props} for n in model.graph.node}
    assert len(places) == len(model.graph.node)
    assert all(place["ferrule.file"] == __file__ for place in places.values())
    for name, module, line in [
        ("block.body.0", "block.body.0", line_of(Block.forward, "self.body(x)")),
        ("block.body.0@1", "block.body.0", line_of(Block.forward, "self.body(x)")),
        ("block.add", "block", line_of(Block.forward, "x + y")),
        ("mean", "", line_of(Net.forward, "mean")),
    ]:
        assert (places[name]["ferrule.module"], places[name]["ferrule.line"]) == (module, str(line))


def test_quantise_operators_equal_pytorchs():
    ops = torch.ops.quantized_decomposed
    cases = [
        (0, -128, 127, torch.int8),
        (3, -100, 90, torch.int8),
        (60, 0, 127, torch.uint8),
        (-7, -32768, 32767, torch.int16),
        (5, -300, 200, torch.int16),
    ]

    class RoundTrips(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("scales", torch.tensor([0.5, 0.125, 2.0], dtype=torch.float64))
            self.register_buffer("zeros", torch.tensor([0, 1, 2]))

        def forward(self, x):
            results = []
            for zero, *rest in cases:
                q = ops.quantize_per_tensor(x, 0.5, zero, *rest)
                results += [q, ops.dequantize_per_tensor(q, 0.5, zero, *rest)]
                as_tensors = (self.scales[0], self.zeros[1], *rest)
                q = ops.quantize_per_tensor.tensor(x, *as_tensors)
                results += [q, ops.dequantize_per_tensor.tensor(q, *as_tensors)]
                q = ops.quantize_per_channel(x, self.scales, self.zeros, 1, *rest)
                results += [q, ops.dequantize_per_channel(q, self.scales, self.zeros, 1, *rest)]
            return results

    x = torch.arange(-1200, 1200).reshape(2, 3, 400) / 4  # Holds ties, and overflows each range.
    model = to_onnx(torch.export.export(RoundTrips(), (x,)))
    for actual, expected in zip(run_onnx(model, x), RoundTrips()(x), strict=True):
        np.testing.assert_array_equal(actual, expected.numpy(), strict=True)
    producers = {node.output[0]: node.op_type for node in model.graph.node}
    pairs = [producers[n.input[0]] for n in model.graph.node if n.op_type == "DequantizeLinear"]
    assert set(pairs) == {"QuantizeLinear"}


def test_all_untranslatable_operators_are_listed_with_their_lines():
    with pytest.raises(CompileError) as error:
        from_exported_program(torch.export.export(Untranslatable(), (torch.ones(2),)))
    lines = str(error.value).splitlines()[1:]
    expected = [("first", "first(x)"), ("second", "second("), ("first", "first(a")]
    for line, (operator, text) in zip(lines, expected, strict=True):
        assert f"ferrule_test::{operator}" in line
        assert f"{__file__}:{line_of(Untranslatable.forward, text)})" in line


def test_a_model_in_training_mode_is_refused():
    with pytest.raises(CompileError, match=r"running_mean.*eval\(\)"):
        to_onnx(torch.export.export(Net().train(), (torch.randn(2, 3, 4, 4),)))


@pytest.mark.parametrize("content", [None, b"", b"not an archive", b"PK\x05\x06" + bytes(18)])
def test_a_bad_file_is_named(tmp_path, content):
    path = tmp_path / "bad.pt2"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(CompileError, match=r"bad\.pt2: "):
        to_onnx(path)
