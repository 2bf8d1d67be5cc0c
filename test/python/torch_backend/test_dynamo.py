"""`torch.compile` with Ferrule as its backend."""

import copy
import importlib.metadata
import tomllib

import pytest

from build_tree import ROOT
from running import target

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture
def compiled(tmp_path):
    """Through the entry point that the package declares."""
    group = "torch_dynamo_backends"
    value = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"][group]
    backend = importlib.metadata.EntryPoint("ferrule", value["ferrule"], group).load()
    options = {"cache": tmp_path, "target": target("generic")}
    torch.compiler.reset()
    with torch.no_grad():
        yield lambda model: torch.compile(model, backend=backend, options=options)


class Broken(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 4), nn.Linear(2, 2)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        y = self.first(x.relu_()).t()
        torch._dynamo.graph_break()
        return self.second(y.t().view(-1, 2)) + self.calls


def test_a_model_with_a_graph_break_follows_its_weights_and_writes(compiled, tmp_path):
    net = Broken()
    twin, run = copy.deepcopy(net), compiled(net)

    def compare(rows):
        x = torch.randn(rows, 3)
        y = x.clone()
        torch.testing.assert_close((run(x), x, net.calls), (twin(y), y, twin.calls))
        return len(list(tmp_path.iterdir()))

    first = compare(2)
    net.calls.zero_(), twin.calls.zero_()
    torch.compiler.reset()
    assert compare(2) == first >= 2
    for model in (net, twin):
        model.first.weight.mul_(2)
    assert compare(2) > first
    settled = compare(2)
    assert compare(2) == settled
    compare(5)


def test_writes_that_pytorch_does_not_count_are_followed(compiled):
    net = nn.BatchNorm1d(3)
    twin, run = copy.deepcopy(net), compiled(net)
    for x in torch.randn(2, 4, 3):
        torch.testing.assert_close((run(x), net.running_mean), (twin(x), twin.running_mean))
        for model in (net, twin):
            model.weight.data.mul_(2)


def test_views_stay_views_across_a_graph_break(compiled):
    def function(x):
        y = x + 1
        head, rows = y[:2], y.expand(2, 3)
        torch._dynamo.graph_break()
        head.zero_()
        return y + rows

    x = torch.randn(3)
    torch.testing.assert_close(compiled(function)(x), function(x))


def test_a_result_whose_place_or_size_the_data_decides(compiled):
    row, places = compiled(lambda x, k: x[k]), compiled(lambda x: x.nonzero())
    for k, x in enumerate([torch.eye(3), torch.arange(9.0).view(3, 3)]):
        torch.testing.assert_close(row(x, torch.tensor(k)), x[k])
        with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
            torch.testing.assert_close(places(x), x.nonzero())


def test_complex_numbers_cross_a_graph_break(compiled):
    def function(x):
        spectrum = torch.fft.rfft(x)
        torch._dynamo.graph_break()
        return torch.fft.irfft(spectrum.mul_(2j)), spectrum

    x = torch.randn(8)
    torch.testing.assert_close(compiled(function)(x), function(x))


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.slow
def test_the_fast_path_of_an_encoder_layer(compiled, norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(8, 2, 12, 0, activation, 0.1, True, norm_first).eval()
    for weight in layer.parameters():
        weight.normal_(0, 0.5)
    x, masks = torch.randn(2, 3, 8), {"src_key_padding_mask": torch.ones(2, 3).triu(2).bool()}
    if norm_first:
        masks["src_mask"] = nn.Transformer.generate_square_subsequent_mask(3).bool()
    torch.testing.assert_close(compiled(layer)(x, **masks), layer(x, **masks))
