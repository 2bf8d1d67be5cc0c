"""What C7xMMAQuantizer marks, seen in the graph that PT2E converts."""

import pytest

from ferrule.errors import Error
from ferrule.quantization import quantize

torch = pytest.importorskip("torch")
nn = torch.nn

from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e  # noqa: E402

from ferrule.torch import C7xMMAQuantizer  # noqa: E402


class Net(nn.Module):
    """Two convolutions, and between and after them whatever a test asks for."""

    def __init__(self, middle=lambda x: x, tail=lambda x: x):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        self.heads = nn.ModuleList([nn.ConvTranspose2d(8, 6, 2)])
        self.middle, self.tail = middle, tail

    def forward(self, x):
        return self.tail(self.heads[0](self.middle(self.stem(x))))


X = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(1))


def convert(net, **options):
    module = torch.export.export(net.eval(), (X,)).module()
    observed = prepare_pt2e(module, C7xMMAQuantizer(**options))
    observed(X)
    return convert_pt2e(observed)


def find(module, text):
    return [n for n in module.graph.nodes if n.op == "call_function" and text in str(n.target)]


def type_of(operand):
    """The integer type that an operand was dequantised from, or None."""
    return operand.args[-1] if "dequantize" in str(operand.target) else None


def relative_error(module, net):
    return float(((module(X) - net(X)).norm() / net(X).norm()).detach())


@pytest.mark.parametrize(
    ("dtype", "symmetric", "bound"),
    [("int8", True, 0.03), ("int8", False, 0.02), ("int16", True, 2e-4)],
)
def test_weights_are_per_channel_and_relu_joins_its_convolution(dtype, symmetric, bound):
    net = Net()
    module = convert(net, dtype=dtype, symmetric_activations=symmetric)
    assert 0 < relative_error(module, net) < bound
    weights = find(module, "dequantize_per_channel")
    assert [(w.args[3], w.args[-1]) for w in weights] == [
        (a, getattr(torch, dtype)) for a in (0, 1)
    ]
    assert not any(getattr(module, w.args[2].target).any() for w in weights)
    assert list(find(module, "conv2d")[0].users) == find(module, "relu")
    zero_points = [node.args[2] for node in find(module, ".quantize_per_tensor")]
    assert len(zero_points) == 3
    assert any(zero_points) != symmetric


def test_data_movement_keeps_one_scale():
    def shuffle(x):
        a, b = nn.functional.max_pool2d(x, 2).chunk(2, dim=1)
        return torch.cat([a, b * 3], 1).view(2, 2, 4, 3, 3).transpose(1, 2).reshape(2, 8, 3, 3)

    parameters = [node.args[1:3] for node in find(convert(Net(shuffle)), ".quantize_per_tensor")]
    assert len(parameters) > 8
    assert len(set(parameters[1:-1])) == 1


def test_a_lone_batch_norm_is_rounded_once():
    norm = nn.BatchNorm2d(8)
    for index, tensor in enumerate((norm.weight, norm.bias, norm.running_mean, norm.running_var)):
        tensor.data = torch.linspace(0.5, 2, 8).roll(index)
    net = Net(norm)
    module = convert(net, dtype="int16")
    assert len(find(module, ".quantize_per_tensor")) == 4
    assert relative_error(module, net) < 2e-4


def test_the_innermost_override_decides():
    module = convert(Net(), overrides={"": "float", "heads": "int16"})
    assert [type_of(n) for n in find(module, "conv2d")[0].args[:2]] == [None, None]
    assert [type_of(n) for n in find(module, "conv_transpose")[0].args[:2]] == [torch.int16] * 2

    net = Net()
    module = convert(net, overrides={nn.Conv2d: "int16"})
    assert [type_of(n) for n in find(module, "conv2d")[0].args[:2]] == [torch.int16] * 2
    assert [type_of(n) for n in find(module, "conv_transpose")[0].args[:2]] == [torch.int8] * 2
    assert relative_error(module, net) < 0.03


def test_bad_options_are_named():
    with pytest.raises(Error, match=r"'stme'.*did you mean 'stem'"):
        convert(Net(), overrides={"stme": "float"})
    with pytest.raises(Error, match="int4"):
        C7xMMAQuantizer(dtype="int4")
    with pytest.raises(Error, match="half"):
        C7xMMAQuantizer().set_module("stem", "half")


def test_what_feeds_a_top_k_and_integer_tensors_stay_as_they_are():
    module = convert(Net(tail=lambda y: y.sigmoid().flatten(1).topk(3).indices.view(-1) + 1))
    nodes = list(module.graph.nodes)
    after = nodes[nodes.index(find(module, "conv_transpose")[0]) :]
    assert not any("quantize" in str(node.target) for node in after)
    assert len(find(module, "dequantize_per_channel")) == 1


def test_a_softmax_mask_and_a_write_through_a_view_keep_their_meaning():
    mask = torch.zeros(7).index_fill(0, torch.tensor([2]), -torch.inf)

    def write_half(x):
        x = x * 2
        x[:, :4].add_(5)
        return x

    net = Net(write_half, lambda y: (y + mask).softmax(-1))
    assert relative_error(convert(net), net) < 0.03


def test_one_call_keeps_dynamic_shapes_and_leaves_the_program_alone():
    net = Net().eval()
    batch = torch.export.Dim("batch", min=1, max=4)
    program = torch.export.export(net, (X,), dynamic_shapes=[{0: batch}])
    quantised = quantize(program, X.numpy())
    assert [int(bounds.upper) for bounds in quantised.range_constraints.values()] == [4]
    assert quantised.module()(torch.cat([X, X[:1]])).shape == (3, 6, 7, 7)
    assert 0 < relative_error(quantised.module(), net) < 0.02
    assert relative_error(program.module(), Net().eval()) == 0
    with pytest.raises(Error, match="quantised already"):
        quantize(quantised, X)
