"""From an nn.Module: its arguments, its state, its structure, and sizes that vary."""

import copy
import dataclasses
import inspect
import types
from typing import NamedTuple

import numpy as np
import pytest

import ferrule
from running import assert_close, target

torch = pytest.importorskip("torch")
nn = torch.nn

from ferrule.torch.export import export_module  # noqa: E402
from ferrule.torch.translations import TRANSLATIONS, table  # noqa: E402
from ferrule.torch_backend import CompiledModule  # noqa: E402

GENERIC = target("generic")


class Pair(NamedTuple):
    low: torch.Tensor
    high: torch.Tensor


class Structured(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 3), nn.Dropout())

    def forward(self, x, extras, gain=1):
        y = self.body(x) * gain + extras["shift"]
        return {
            "scores": y,
            "same": y,
            "range": Pair(y.amin(), y.amax()),
            "none": None,
            "n": x.shape[0],
        }


def test_a_call_takes_and_gives_the_modules_own_structure():
    net, x = Structured(), torch.randn(2, 3)
    batch = torch.export.Dim("batch", max=8)
    shapes = {"x": {0: batch}, "extras": {"shift": {0: batch}}, "gain": None}
    example = {"x": x, "extras": {"shift": x}, "gain": 2}
    compiled = CompiledModule(net, example, shapes, target=GENERIC)
    assert net.body[1].training

    x, shift = torch.randn(2, 5, 3)
    result = compiled(x, gain=2, extras={"shift": shift})
    assert isinstance(result["range"], Pair)
    torch.testing.assert_close(result, net.eval()(x, {"shift": shift}, 2))
    named = compiled.machine.run_named(extras_shift=shift, x=x)
    assert list(named) == ["scores", "same", "range.low", "range.high", "n"]
    with pytest.raises(ferrule.InputError, match="'gain' was compiled as 2, not 3"):
        compiled(x, {"shift": shift}, 3)
    with pytest.raises(ferrule.InputError, match="not like the example's"):
        compiled(x, shift, 2)


@dataclasses.dataclass(frozen=True)
class Doubled:
    value: torch.Tensor
    parts: dict

    def __post_init__(self):
        object.__setattr__(self, "value", self.value * 2)


def test_dataclasses_go_in_and_come_out():
    def function(_, given, fill):
        return Doubled(given.value.masked_fill(given.value > 0, fill), {"same": given.parts["x"]})

    example, given = (Doubled(x, {"x": -x}) for x in torch.tensor([[1.0, 2], [-3, 4]]))
    compiled = CompiledModule(Formula(function), (example, torch.nan), target=GENERIC)
    result, expected = compiled(given, float("nan")), function(None, given, torch.nan)
    assert isinstance(result, Doubled)
    torch.testing.assert_close(vars(result), vars(expected), equal_nan=True)
    assert [x.name for x in compiled.machine.interface.outputs] == ["value", "parts.same"]


def test_a_transformers_mask_needs_no_hint():
    net = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8), 1, None, False).eval()
    x, causal = torch.randn(3, 1, 8), nn.Transformer.generate_square_subsequent_mask(3)
    compiled = CompiledModule(net, (x, causal), target=GENERIC)
    for mask in (causal, causal.T, torch.randn(3, 3)):
        torch.testing.assert_close(compiled(x, mask), net(x, mask))


def test_a_state_starts_with_the_sign_of_its_zeros():
    net = Formula(lambda self, x: 1 / delay(self, x), old=torch.zeros(1), older=-torch.zeros(1))
    assert CompiledModule(net, torch.ones(1), target=GENERIC)(torch.ones(1)) == -torch.inf


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("history", torch.zeros(1, 2, 2))
        self.register_buffer("level", torch.tensor([1.0, -2.0]))
        self.register_buffer("frames", torch.tensor(0))
        self.conv = nn.Conv1d(2, 2, 3)

    def forward(self, x):
        x = torch.cat([self.history, x], -1)
        self.history.copy_(x[..., -2:])
        self.level[0] += x.mean()
        self.frames += 1
        return self.conv(x) * self.level[:, None] + self.frames


def test_written_buffers_are_state_that_starts_at_their_values(tmp_path, cli):
    net, frames = Streaming(), torch.randn(3, 1, 2, 4)
    artifact = ferrule.compile(net, GENERIC, example_inputs=frames[0])
    with ferrule.VirtualMachine(artifact.path) as vm, torch.no_grad():
        for _ in range(2):
            fresh = copy.deepcopy(net)
            for frame in frames:
                assert_close(vm["main"](frame), fresh(frame).numpy())
            assert_close(vm.state["level"], fresh.level.numpy())
            vm.reset_state()
    torch.export.save(torch.export.export(net, (frames[0],)), tmp_path / "net.pt2")
    outcome = cli("check", tmp_path / "net.pt2", "--target", GENERIC)
    assert outcome.status == 0, outcome
    assert "matches PyTorch" in outcome.out


def test_check_finds_a_wrong_translation_of_a_state(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(table, "TRANSLATIONS", wrong := {})
    table.translates("mean", "dtype")(lambda g, x: g.ReduceMax(x, keepdims=0))
    monkeypatch.setitem(TRANSLATIONS, "aten::mean", wrong["aten::mean"])
    torch.export.save(torch.export.export(Streaming(), (torch.ones(1, 2, 4),)), tmp_path / "x.pt2")
    outcome = cli("check", tmp_path / "x.pt2", "--target", GENERIC, "--samples", "2")
    assert outcome.status == 1, outcome


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("kept", torch.ones(3))
        self.dense = nn.Linear(3, 3)

    def forward(self, x):
        return self.dense(x) * self.kept

    def remember(self, kept):
        self.kept.copy_(self(kept).sum(0))


def test_methods_are_entry_points_that_share_the_buffers_of_their_module():
    net, other, x = Memory(), Memory(), torch.randn(4, 3)
    artifact = ferrule.compile(
        {"write": net.remember, "read": nn.Sequential(net), "apart": other.remember},
        GENERIC,
        example_inputs={"write": x, "read": x[0], "apart": x},
        dynamic_shapes={"write": ({0: torch.export.Dim("n", max=8)},)},
    )
    assert "forward" not in vars(net)
    with ferrule.VirtualMachine(artifact.path) as vm, torch.no_grad():
        for count in (2, 3, 4):
            assert_close(vm["read"](x[0]), net(x[0]).numpy())
            vm["write"](x[:count])
            vm["apart"](x)
            net.remember(x[:count])


def test_saved_programs_share_the_buffers_of_one_name(tmp_path, cli):
    class Writer(Memory):
        def forward(self, x):
            self.kept.add_(x)
            return -x

    files = [tmp_path / "write.pt2", tmp_path / "read.pt2"]
    for file, net in zip(files, (Writer(), Memory()), strict=True):
        torch.export.save(torch.export.export(net, (torch.ones(3),)), file)
    outcome = cli("check", *files, "--target", GENERIC, "--samples", "3")
    assert (outcome.status, outcome.out.count("state kept ")) == (0, 2), outcome

    # A state starts as its writer has it, whatever a program that was saved later holds.
    writer, reader, x = Writer(), Memory(), torch.ones(3)
    writer.kept.zero_()
    programs = {
        "write": torch.export.export(writer, (x,)),
        "read": torch.export.export(reader, (x,)),
    }
    with ferrule.VirtualMachine(ferrule.compile(programs, GENERIC).path) as vm:
        vm["write"](x * 3)
        assert_close(vm["read"](x), 3 * reader(x).detach().numpy())
    reader.kept = writer.kept[:1]
    with pytest.raises(ferrule.CompileError, match="'kept' shares memory with 'kept'"):
        ferrule.compile({"a": writer, "b": reader}, example_inputs={"a": x, "b": x})


class Cached(nn.Module):
    """Its cache is a buffer and also part of another object, as in transformers."""

    def __init__(self):
        super().__init__()
        self.cache = types.SimpleNamespace(keys=torch.zeros(1, 2, 4, 3), used=torch.tensor([0]))
        self.register_buffer("keys", self.cache.keys, persistent=False)
        self.register_buffer("used", self.cache.used)

    def forward(self, x):
        return self.cache.keys.index_copy_(2, self.cache.used.add_(1) - 1, x).sum(2)


def test_a_buffer_with_two_names_is_one_state():
    rows = torch.randn(3, 1, 2, 1, 3)
    compiled = CompiledModule(Cached(), rows[0], target=GENERIC)
    assert list(compiled.machine.state) == ["keys", "used"]
    sums = [compiled(row) for row in rows]
    torch.testing.assert_close(torch.stack(sums), rows.cumsum(0).squeeze(3))


class Pyramid(nn.Module):
    def forward(self, x, y):
        coarse = nn.functional.interpolate(nn.functional.max_pool2d(x, 4), scale_factor=4)
        return x + coarse, y[1:] * x[0, 0, 0, ::4], y * x.numel()


def test_derived_dimensions_keep_their_meaning():
    n = torch.export.Dim("n", min=2, max=16)
    example = (torch.randn(1, 2, 4, 12), torch.randn(4))
    compiled = CompiledModule(Pyramid(), example, ({3: 4 * n}, {0: n + 1}), target=GENERIC)
    for size in (2, 7, 16):
        inputs = torch.randn(1, 2, 4, 4 * size), torch.randn(size + 1)
        torch.testing.assert_close(compiled(*inputs), Pyramid()(*inputs))
    for length, count in ((13, 4), (12, 5)):
        with pytest.raises((ferrule.InputError, ferrule.RunError)):
            compiled(torch.randn(1, 2, 4, length), torch.randn(count))


class Formula(nn.Module):
    def __init__(self, function, **buffers):
        super().__init__()
        self.function = function
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def forward(self, x, y=None):
        return self.function(self, x) if y is None else self.function(self, x, y)


def test_a_branch_on_a_size_or_a_number_holds_for_every_run(tmp_path):
    def branching(_, x, rest):
        n, (y, k) = x.shape[0], rest
        return x + k if n % 2 == 0 and n % 3 and n > y.shape[0] and n != 10 and k > 3 else -x

    auto = torch.export.Dim.AUTO
    example = torch.ones(8), (torch.ones(3), 5)
    program = torch.export.export(
        Formula(branching), example, None, dynamic_shapes=({0: auto}, ({0: auto}, auto))
    )
    torch.export.save(program, tmp_path / "saved.pt2")
    compiled = CompiledModule(torch.export.load(tmp_path / "saved.pt2"), target=GENERIC)
    assert compiled(torch.ones(14), (torch.ones(1), 4)).tolist() == [5] * 14
    for n, m, k in ((7, 3, 5), (12, 3, 5), (8, 8, 5), (10, 3, 5), (8, 3, 3)):
        with pytest.raises(ferrule.InputError):
            compiled(torch.ones(n), (torch.ones(m), k))


def delay(module, x):
    oldest, module.older, module.old = module.older, module.old, x
    return oldest


def ring(module, x):
    module.rows[module.count % 3] = x
    start = module.count.item()
    torch._check(start >= 0)
    torch._check(start + 2 <= 8)
    module.running_mean[start : start + 2] = x
    module.count += 1
    return module.rows.sum(0) + module.running_mean.view(4, 2).sum(0)


def test_assignments_in_any_module_and_writes_at_a_moving_place_are_state():
    delays = [Formula(delay, old=torch.randn(2), older=torch.randn(2)) for _ in range(2)]
    buffers = {"rows": torch.zeros(3, 2), "running_mean": torch.zeros(8), "count": torch.tensor(0)}
    net = Formula(lambda self, x: delay(self, self.body(x)), **dict(delays[0].named_buffers()))
    net.body = nn.Sequential(Formula(ring, **buffers), delays[1])
    compiled = CompiledModule(net, torch.ones(2), target=GENERIC)
    for x in torch.randn(7, 2):
        torch.testing.assert_close(compiled(x), net(x))


def test_an_assignment_that_cannot_be_state_is_reported(caplog):
    def accumulate(module, x):
        module.total = module.total + x
        return module.total

    net = Formula(accumulate, total=torch.zeros(2, dtype=torch.int64))
    with pytest.raises(
        ferrule.CompileError, match=r"'total' is torch.int64 \[2\], but is assigned"
    ):
        export_module(net, torch.ones(2))
    net = nn.Sequential(nn.utils.spectral_norm(nn.Linear(2, 2)), Formula(accumulate))
    net[1].total = torch.zeros(2)
    export_module(net, torch.ones(2))
    assert "assigns to '1.total', which" in caplog.text


def test_positions_are_those_of_forward_and_its_hooks_are_not_a_methods():
    class Difference(nn.Module):
        def difference(self, a, b):
            return a - b

    net, (a, b) = Difference(), torch.randn(2, 3)
    net.register_forward_hook(lambda module, inputs, result: result * 10)
    compiled = CompiledModule(net.difference, {"b": b, "a": a}, target=GENERIC)
    torch.testing.assert_close(compiled(a, b), a - b)


def test_a_refusal_names_the_line_in_any_function():
    net = Formula(lambda _, x: torch.lgamma(x))
    line = net.function.__code__.co_firstlineno
    with pytest.raises(ferrule.CompileError, match=rf"lgamma.*modules.py:{line}\)"):
        ferrule.compile(net, example_inputs=torch.ones(2))


class Loops(nn.Module):
    def forward(self, x):
        from torch._higher_order_ops import scan

        count, grown = torch.while_loop(
            lambda n, v: v.abs().sum() < 100, lambda n, v: (n + 1, v * 2), (torch.tensor(0), x)
        )
        return count, grown, *scan(lambda total, row: (total + row, total * row), x[0] + 1, x)


def test_loops_stay_loops():
    x = torch.arange(6.0).view(3, 2)
    compiled = CompiledModule(Loops(), x, target=GENERIC)
    count, grown, total, products = compiled(x)
    assert count == 3
    torch.testing.assert_close((grown, total), (x * 8, x.sum(0) + x[0] + 1))
    torch.testing.assert_close(products, (x.cumsum(0) - x + x[0] + 1) * x)
    assert compiled(x + 100)[0] == 0


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def test_what_cannot_be_exported_is_explained(tiny, capfd):
    line = inspect.getsourcelines(Branching.forward)[1] + 1
    with pytest.raises(ferrule.CompileError, match=rf"\(.*py:{line}\): it branches on the values"):
        ferrule.compile(Branching(), example_inputs=np.ones(2, np.float32))
    assert not capfd.readouterr().err
    with pytest.raises(ferrule.CompileError, match="needs example_inputs"):
        ferrule.compile(Branching())
    with pytest.raises(ferrule.CompileError, match=r"only for a torch\.nn\.Module"):
        ferrule.compile(tiny, example_inputs=())


def test_dynamic_quantisation_follows_pytorchs():
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    torch.manual_seed(0)
    x, config = (
        torch.randn(4, 16),
        x86.get_default_x86_inductor_quantization_config(is_dynamic=True),
    )
    graph = torch.export.export(nn.Linear(16, 8).eval(), (x,)).module()
    observed = prepare_pt2e(graph, x86.X86InductorQuantizer().set_global(config))
    observed(x)
    converted = convert_pt2e(observed)
    assert "choose_qparams" in converted.code
    compiled = CompiledModule(converted, x, target=GENERIC)
    layers = ferrule.compile(converted, GENERIC, example_inputs=(x,)).manifest["layers"]
    assert [layer["dtype"] for layer in layers if layer["macs"]] == ["i8"]
    for values in (x, x * 100, x.abs(), x * 0):
        assert_close(compiled(values).numpy(), converted(values).detach().numpy())
