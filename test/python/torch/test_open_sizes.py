"""At every size that a run accepts, a module with open sizes gives PyTorch's answer."""

import math

import pytest

import ferrule
from running import target

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional

from ferrule.torch_backend import CompiledModule  # noqa: E402

AUTO = torch.export.Dim.AUTO


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def check(module, right, refused=(), *, as_program=False):
    """The first of `right` is the example's shape. Its first two sizes are open."""
    module = module if isinstance(module, nn.Module) else Formula(module)
    arguments = (torch.ones(right[0]),), ({0: AUTO, 1: AUTO},)
    if as_program:
        arguments = (torch.export.export(module, arguments[0], dynamic_shapes=arguments[1]),)
    else:
        arguments = (module, *arguments)
    compiled = CompiledModule(*arguments, target=target("generic"))
    torch.manual_seed(0)
    for x in map(torch.randn, right):
        torch.testing.assert_close(compiled(x), module(x))
    for x in map(torch.randn, refused):
        with pytest.raises(ferrule.InputError):
            compiled(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if len(x.shape) == 2 and x.shape[0] == 1 else x + 1,
        lambda x: x * (torch.tensor([2.0]) if x.shape[0] - 1 else torch.tensor([3.0])),
        lambda x: x.squeeze(0),
        lambda x: x[:2].sum(0) / x[:2].shape[0],
    ],
    ids=["branch", "constant", "squeeze", "slice"],
)
def test_a_size_of_one_that_export_assumed_away_is_refused(function, caplog):
    check(function, [(4, 3), (2, 1)], [(1, 3)])
    assert f"open_sizes.py:{function.__code__.co_firstlineno}" in caplog.text


@pytest.mark.slow
def test_only_the_sizes_that_turn_a_branch_together_are_refused():
    check(
        lambda x: -x if x.shape[0] == 1 and x.shape[1] == 1 else x + 1,
        [(4, 3), (1, 3), (4, 1)],
        [(1, 1)],
    )


def test_a_branch_that_changes_nothing_keeps_the_size_of_one(caplog):
    def attend(x, is_decoder=False):
        is_causal = x.shape[0] > 1 and is_decoder
        return functional.scaled_dot_product_attention(x, x, x, is_causal=is_causal)[1:]

    check(attend, [(4, 3, 2), (1, 1, 2)])
    assert not caplog.text


@pytest.mark.parametrize("as_program", [False, True])
@pytest.mark.slow
def test_a_branch_on_a_computed_size_holds_for_every_run(as_program):
    def branching(x):
        rows, columns = x.shape
        is_odd = rows // 2 == 1 or rows * columns == 12 or rows / columns > 4.5
        return -x if is_odd or math.ceil(columns / 4) > 2 else x + 1

    check(branching, [(8, 4), (9, 2)], [(3, 5), (4, 3), (10, 2), (8, 9)], as_program=as_program)


def test_a_branch_on_an_integer_argument_of_one_is_refused():
    class Scale(nn.Module):
        def forward(self, x, k):
            return -x if k == 1 else x * k

    x = torch.ones(2)
    compiled = CompiledModule(Scale(), (x, 5), (None, AUTO), target=target("generic"))
    assert compiled(x, 0).tolist() == [0, 0]
    with pytest.raises(ferrule.InputError, match="k != 1"):
        compiled(x, 1)


@pytest.mark.parametrize(
    "layer", [nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True), nn.GRU(3, 4)], ids=str
)
def test_a_recurrent_layer_takes_any_length(layer):
    check(layer, [(2, 5, 3), (1, 1, 3), (3, 9, 3)])


@pytest.mark.slow
def test_operators_on_open_sizes():
    def several(x):
        rows, columns, _ = x.shape
        return (
            functional.adaptive_avg_pool1d(x.transpose(1, 2), 1),
            x.diagonal(1),
            x.diagonal_scatter(x.diagonal(-1) * 2, -1),
            torch.arange(0.25, rows, 0.5),
            x * abs(rows - 4) + round(columns * 0.5),
        )

    check(several, [(6, 8, 2), (2, 5, 2), (7, 3, 2)])


def test_an_example_of_size_one_is_explained():
    with pytest.raises(ferrule.CompileError, match="each size that varies must be 2 or more"):
        CompiledModule(nn.ReLU(), torch.ones(1), ({0: torch.export.Dim("n")},))
