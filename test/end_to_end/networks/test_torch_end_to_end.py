"""From an nn.Module to compiled code, against PyTorch."""

import inspect

import numpy as np
import pytest

import ferrule
from ferrule.cli import main

torch = pytest.importorskip("torch")
nn = torch.nn


class EveryIntegerLayer(nn.Module):
    """One of each kind of operation that the quantizer marks."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU6())
        self.depthwise = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.Hardswish())
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Sigmoid())
        self.grouped = nn.Sequential(nn.Conv2d(8, 8, 3, 1, 2, dilation=2, groups=2), nn.SiLU())
        self.norm = nn.Sequential(nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.AvgPool2d(2))
        self.up = nn.Sequential(nn.ConvTranspose2d(16, 8, 2, 2), nn.Upsample(scale_factor=2))
        self.line = nn.Sequential(nn.Conv1d(8, 8, 3, stride=2), nn.LeakyReLU(), nn.Dropout())
        self.fc = nn.Linear(8, 40)

    def forward(self, x):
        x = self.stem(x)
        y = self.depthwise(x)
        x = (x + y * self.gate(y)).relu()
        a, b = x.chunk(2, dim=1)
        x = torch.cat([a, self.grouped(b)], 1)
        x = x.view(1, 2, 8, 8, 8).transpose(1, 2).reshape(1, 16, 8, 8)
        return self.fc(self.line(self.up(self.norm(x)).flatten(2)).transpose(1, 2))


@torch.library.custom_op("ferrule_test::secret", mutates_args=())
def secret(x: torch.Tensor) -> torch.Tensor:
    return x + 1


secret.register_fake(torch.empty_like)


class Unsupported(nn.Module):
    def forward(self, x):
        y = torch.bernoulli(x)
        return secret(y)


IMAGES = torch.randn(8, 3, 16, 16, generator=torch.Generator().manual_seed(1))


def outputs(function):
    with torch.no_grad():
        return np.stack([np.asarray(function(x[None])) for x in IMAGES])


def compiled_outputs(artifact):
    with ferrule.VirtualMachine(artifact.path) as vm:
        return outputs(vm["main"])


def assert_within_contract(artifact, program, net):
    exact = outputs(net)
    ours, theirs = compiled_outputs(artifact), outputs(program.module())
    assert np.linalg.norm(ours - exact) <= 1.2 * np.linalg.norm(theirs - exact)


def test_a_float_program_keeps_its_values_modules_and_lines():
    net = EveryIntegerLayer().eval()
    program = torch.export.export(net, (IMAGES[:1],))
    artifact = ferrule.compile(ferrule.torch.from_exported_program(program))
    expected = outputs(net)
    np.testing.assert_allclose(compiled_outputs(artifact), expected, atol=1e-4 * expected.max())
    line = inspect.getsourcelines(EveryIntegerLayer.forward)[1] + 1
    (stem,) = [la for la in artifact.manifest["layers"] if la["macs"] and "stem.0" in la["sources"]]
    assert f"{__file__}:{line}" in stem["sources"]


@pytest.mark.parametrize(("dtype", "symmetric"), [("int8", True), ("int8", False), ("int16", True)])
def test_all_that_the_quantizer_marks_becomes_integer(dtype, symmetric):
    net = EveryIntegerLayer().eval()
    program = ferrule.quantize(net, IMAGES, dtype=dtype, symmetric_activations=symmetric)
    artifact = ferrule.compile(program, require_integer=True)
    assert {la["dtype"] for la in artifact.manifest["layers"] if la["macs"]} == {f"i{dtype[3:]}"}
    assert_within_contract(artifact, program, net)


def test_overrides_mix_precisions_in_one_model():
    net = EveryIntegerLayer().eval()
    program = ferrule.quantize(net, IMAGES, overrides={"stem": "int16", nn.Linear: "float"})
    artifact = ferrule.compile(program)
    dtypes = [layer["dtype"] for layer in artifact.manifest["layers"] if layer["macs"]]
    assert (dtypes[0], set(dtypes[1:-1]), dtypes[-1]) == ("i16", {"i8"}, "f32")
    assert_within_contract(artifact, program, net)
    with pytest.raises(ferrule.Error, match="fc"):
        ferrule.compile(program, require_integer=True)


def test_unsupported_operators_of_both_kinds_are_listed_in_one_run(tmp_path, capsys):
    torch.export.save(torch.export.export(Unsupported(), (torch.eye(3),)), tmp_path / "model.pt2")
    assert main(["compile", str(tmp_path / "model.pt2"), "-o", str(tmp_path / "out")]) == 1
    message = capsys.readouterr().err
    first_line = inspect.getsourcelines(Unsupported.forward)[1]
    for offset, operator in ((1, "bernoulli"), (2, "ferrule_test::secret")):
        place = f"test_torch_end_to_end.py:{first_line + offset}"
        assert any(operator in line and place in line for line in message.splitlines()), message


def test_the_commands_take_a_pt2_file_to_a_per_layer_account(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    torch.export.save(torch.export.export(EveryIntegerLayer().eval(), (IMAGES[:1],)), "net.pt2")
    np.save("images.npy", IMAGES.numpy())
    assert main(["quantize", "net.pt2", "--calibration", "images.npy"]) == 0
    np.save("x.npy", IMAGES[:1].numpy())
    check = ["check", "net_int8.pt2", "--float-model", "net.pt2", "--per-layer", "-i", "x.npy"]
    assert main(check) == 0
    rows = {line.split()[0]: line.split() for line in capsys.readouterr().out.splitlines() if line}
    for name in ("stem.2", "up.0"):
        _, _, loss, _, own_error, *_ = rows[name]
        assert 1e-3 < float(loss) < 0.1
        assert int(own_error) <= 1
