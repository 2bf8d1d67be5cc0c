"""A batch norm is folded only where that leaves the model as it was."""

import pytest

import ferrule
from running import run

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional

import torchao.quantization.pt2e as pt2e  # noqa: E402
from torchao.quantization.pt2e import quantize_pt2e, utils  # noqa: E402

from ferrule.torch import C7xMMAQuantizer  # noqa: E402

# The layer, the norm's class and the input's shape. All have four channels in and out.
LAYERS = {
    "conv1d": (lambda: nn.Conv1d(4, 4, 3, padding=1), nn.BatchNorm1d, (2, 4, 6)),
    "conv2d": (lambda: nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d, (2, 4, 6, 6)),
    "conv3d": (lambda: nn.Conv3d(4, 4, 1), nn.BatchNorm3d, (2, 4, 3, 3, 3)),
    "same": (lambda: nn.Conv2d(4, 4, 3, padding="same", bias=False), nn.BatchNorm2d, (2, 4, 6, 6)),
    "transposed": (lambda: nn.ConvTranspose2d(4, 4, 1), nn.BatchNorm2d, (2, 4, 6, 6)),
    "linear": (lambda: nn.Linear(4, 4), nn.BatchNorm1d, (8, 4)),
    "grouped": (lambda: nn.ConvTranspose2d(4, 4, 2, groups=2), nn.BatchNorm2d, (2, 4, 6, 6)),
    "unbatched": (lambda: nn.Conv1d(4, 4, 1), nn.BatchNorm1d, (4, 4)),
    "tokens": (lambda: nn.Linear(4, 4), nn.BatchNorm1d, (2, 4, 4)),
    "no_affine": (lambda: nn.Linear(4, 4), lambda n: nn.BatchNorm1d(n, affine=False), (8, 4)),
    "computed": (
        lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 1)),
        nn.BatchNorm1d,
        (2, 4, 6),
    ),
}
WIRINGS = {
    "plain": lambda m, x: m.norm(m.layer(x)),
    "residual": lambda m, x: (y := m.layer(x)) + m.other(m.norm(y).relu()),
    "output": lambda m, x: (y := m.layer(x), m.norm(y)),
    "two_norms": lambda m, x: m.norm(y := m.layer(x)) + m.second(y),
    "norm_of_norm": lambda m, x: m.second(m.norm(m.layer(x))),
    "layer_twice": lambda m, x: m.norm(m.layer(x)) + m.layer(x.flip(0)),
    "a_norm_each": lambda m, x: m.norm(m.layer(x)) + m.second(m.layer(x.flip(0))),
    "tied_weight": lambda m, x: m.norm(m.layer(x)) + m.other(x),
    "tied_bias": lambda m, x: m.norm(m.layer(x)) + m.other(x),
    "both_axes": lambda m, x: (
        m.layer(x) + functional.conv_transpose1d(x, m.layer.weight, padding=1)
    ),
}
CASES = [
    *(("conv2d", wiring) for wiring in WIRINGS if wiring != "both_axes"),
    *((layer, "residual") for layer in ("conv1d", "conv3d", "same", "transposed", "linear")),
    *(("linear", wiring) for wiring in ("a_norm_each", "norm_of_norm")),
    *((layer, "plain") for layer in ("grouped", "unbatched", "tokens", "no_affine", "computed")),
    ("conv1d", "both_axes"),
]


class Net(nn.Module):
    def __init__(self, layer, wiring):
        super().__init__()
        torch.manual_seed(0)
        make_layer, make_norm, shape = LAYERS[layer]
        self.layer, self.other = make_layer(), make_layer()
        self.norm, self.second = make_norm(4), make_norm(4)
        for norm in (self.norm, self.second):
            norm.running_mean.uniform_(-1, 1)
            norm.running_var.uniform_(0.1, 0.5)
        if wiring.startswith("tied_"):
            tied = wiring.removeprefix("tied_")
            setattr(self.other, tied, getattr(self.layer, tied))
        self.wiring, self.example = WIRINGS[wiring], torch.randn(shape)
        self.eval()

    def forward(self, x):
        return self.wiring(self, x)

    def exported(self):
        return torch.export.export(self, (self.example,))


def assert_follows(actual, expected, bound=1e-3):
    def flat(outputs):
        parts = outputs if isinstance(outputs, list | tuple) else [outputs]
        return torch.cat([torch.as_tensor(part).detach().flatten() for part in parts])

    assert (flat(actual) - flat(expected)).norm() < bound * flat(expected).norm()


@pytest.mark.parametrize(("layer", "wiring"), CASES)
def test_the_documented_steps_follow_the_float_model(layer, wiring):
    net = Net(layer, wiring)
    observed = quantize_pt2e.prepare_pt2e(net.exported().module(), C7xMMAQuantizer("int16"))
    observed(net.example)
    assert_follows(quantize_pt2e.convert_pt2e(observed)(net.example), net(net.example))


@pytest.mark.parametrize("layer", ["conv2d", "same", "transposed", "linear"])
def test_a_norm_that_has_its_layer_to_itself_is_still_folded(layer):
    module = Net(layer, "plain").exported().module()
    observed = quantize_pt2e.prepare_pt2e(module, C7xMMAQuantizer())
    targets = [str(node.target) for node in observed.graph.nodes if node.op == "call_function"]
    assert len(targets) == 1, targets


def test_quantize_and_compile_a_preactivation_block():
    net = Net("conv2d", "residual")
    x = net.example.numpy()
    program = ferrule.quantize(net.exported(), x)
    assert_follows(run(program, [x], "generic"), net(net.example), 0.03)


def test_a_fold_that_escaped_the_guard_is_refused(monkeypatch):
    for name in ("_fuse_conv_bn_", "_fuse_linear_bn_"):
        monkeypatch.setattr(quantize_pt2e, name, getattr(utils, name))
    with pytest.raises(ferrule.Error, match="batch norm 'norm' was folded"):
        quantize_pt2e.prepare_pt2e(Net("conv2d", "residual").exported().module(), C7xMMAQuantizer())


@pytest.mark.slow
@pytest.mark.parametrize("wiring", ["plain", "residual", "a_norm_each", "tied_bias"])
def test_quantisation_aware_training(wiring):
    net = Net("conv2d", wiring).train()
    # The statistics then stay as they are, and the float model remains the reference.
    net.norm.momentum = net.second.momentum = 0.0
    trained = quantize_pt2e.prepare_qat_pt2e(net.exported().module(), C7xMMAQuantizer("int16"))
    trained(net.example)
    pt2e.move_exported_model_to_eval(trained)(net.example)
    converted = pt2e.move_exported_model_to_eval(quantize_pt2e.convert_pt2e(trained))
    assert_follows(converted(net.example), net.eval()(net.example))
