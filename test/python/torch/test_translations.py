"""Translations against PyTorch: a slice of its operator database, and what that lacks."""

import math
import random

import pytest

from running import assert_close

torch = pytest.importorskip("torch")
nn, functional, aten = torch.nn, torch.nn.functional, torch.ops.aten

from bench import torch_operators, torch_samples  # noqa: E402
from ferrule.torch import to_onnx  # noqa: E402
from ferrule.torch.translations import TRANSLATIONS, table  # noqa: E402
from ferrule.torch_backend import CompiledModule  # noqa: E402

SLICE = 20
# These need more than a sample, and have tests of their own below. So have the quantise operators,
# in test_torch_export.py.
TESTED_ELSEWHERE = {
    "aten::bincount",
    "aten::sym_numel",
    "aten::sym_size.int",
    "torchao::dequantize_affine",
    "torchvision::deform_conv2d",
    "torchvision::nms",
    "torchvision::roi_align",
    "torchvision::roi_pool",
    "transformers::grouped_mm_fallback",
}


def sample(function, *arguments):
    return torch_samples.Sample("f32", function, (arguments, {}), function.__name__)


def recurrent(kind, **options):
    """The weights are inputs, as everything in a sample is."""
    layer = kind(3, 4, **options).eval()
    weights = {name: value.detach() for name, value in layer.named_parameters()}
    x = torch.randn(3, 2, 3)
    return sample(lambda w, x: torch.func.functional_call(layer, w, (x,)), weights, x)


def further_samples():
    torch.manual_seed(0)
    randn, ops = torch.randn, torch.ops.quantized_decomposed
    visible = torch.rand(5, 5) > 0.3
    visible[3] = False
    hidden = torch.zeros(5, 5).masked_fill(~visible, -torch.inf)
    image, heads, places = randn(1, 2, 5, 7), randn(1, 2, 5, 4), torch.tensor([0, 0, 0, 1])
    attend = functional.scaled_dot_product_attention
    return {
        "a row with no visible key": sample(attend, heads, heads + 1, -heads, visible),
        "a row of infinite bias": sample(attend, heads, heads + 1, -heads, hidden),
        "a divisor": sample(lambda x: functional.avg_pool2d(x, 2, 2, 1, True, True, 3), image),
        "a mean of others": sample(
            lambda x, k: torch.ones(3).scatter_reduce(0, k, x, "mean", include_self=False),
            randn(4),
            places,
        ),
        "far tails": sample(functional.logsigmoid, torch.tensor([-120.0, -1, 0, 5])),
        "bags": sample(functional.embedding_bag, places.view(2, 2), randn(3, 4)),
        "nearest that rounds": sample(lambda x: functional.interpolate(x, 82), randn(1, 1, 2)),
        "determinant": sample(lambda: torch.linalg.det(torch.arange(9.0).view(3, 3) ** 2)),
        "repeats": sample(lambda x, k: x.repeat_interleave(k + 1, output_size=5), randn(4), places),
        "a spectrum": sample(fft_of_rows, randn(3, 6)),
        "numbers as operands": sample(
            lambda k: (
                k & 5,
                k | 2,
                k ^ 3,
                7 % (k + 2),
                aten.div.Scalar_mode(k - 4, 3, rounding_mode="floor"),
                aten.remainder.Scalar_Tensor(7, k + 2),
                aten.any.default(k),
            ),
            places,
        ),
        "scatters": sample(
            lambda x, k: (
                x.scatter(0, k, -x),
                x.scatter(0, k, 2),
                x.scatter(0, k, 2, reduce="add"),
            ),
            randn(4),
            places[2:],
        ),
        "antialiased": sample(
            lambda x: functional.interpolate(
                x.nan_to_num(0, 0, 0), (3, 4), mode="bicubic", antialias=True
            ),
            image,
        ),
        "a number as the base": sample(lambda x: torch.pow(1.5, x), image),
        "a fixed slope": sample(functional.rrelu, image),
        "no dropout": sample(lambda x: aten.native_dropout(x, 0.5, False), image),
        "made tensors": sample(
            lambda k: (
                torch.tensor([1, 2, 3, 4]).add_(k),
                torch.empty_strided((4,), (1,)).copy_(k),
                torch.ops.prims.convert_element_type(k, torch.float32),
            ),
            places,
        ),
        "lstm": recurrent(nn.LSTM, num_layers=2, bidirectional=True),
        "gru": recurrent(nn.GRU, batch_first=True),
        "tanh": recurrent(nn.RNN, bias=False),
        "relu": recurrent(nn.RNN, nonlinearity="relu"),
        "a cache": sample(
            lambda x, k, y: x.index_copy(2, k, y), image, places[2:], randn(1, 2, 2, 7)
        ),
        "indices apart": sample(
            lambda x, k, y: aten.index_put(x, [None, k, None, k], y),
            image,
            places[2:],
            randn(2, 1, 5),
        ),
        "rotation": sample(
            lambda x, t: torch.view_as_complex(x) * torch.polar(torch.ones_like(t), t)[None],
            randn(2, 3, 2),
            randn(3),
        ),
        "shifts": sample(lambda k: ((k - 1) << 2, (k - 9) >> 1, k << k, (k - 9) >> k), places),
        "a product of bytes": sample(
            torch._int_mm, *(randn(*s).mul(40).to(torch.int8) for s in ((3, 9), (9, 5)))
        ),
        "groups of rows": sample(
            lambda x, w, ends: torch._grouped_mm(x, w, ends),
            randn(5, 4),
            randn(4, 4, 8),
            torch.tensor([2, 2, 5, 5], dtype=torch.int32),
        ),
        "ranges at run time": sample(
            lambda x: ops.choose_qparams.tensor(x.nan_to_num(0, 0, 0), -128, 127, 1e-7, torch.int8),
            image,
        ),
    }


@pytest.fixture(scope="module")
def further():
    samples = further_samples()
    return dict(zip(samples, torch_operators.judge(list(samples.values())), strict=True))


def test_what_the_database_lacks_is_right(further):
    assert {name: r[:2] for name, r in further.items() if r.verdict != "right"} == {}


def test_every_translation_is_verified(further):
    verified = set(torch_operators.VERIFIED_LIST.read_text().split()) | TESTED_ELSEWHERE
    verified.update(name for result in further.values() for name in result.translations)
    others = [name for name in TRANSLATIONS.keys() - verified if "quantize_per" not in name]
    assert not others, f"no test has verified {', '.join(sorted(others))}"


def test_a_slice_of_the_database_is_as_the_page_says():
    page = (torch_operators.DOCS / "pytorch-operators.md").read_text()
    supported = page.partition("<!-- begin supported -->")[2].partition("<!-- end")[0]
    ops = [op for name, op in sorted(torch_samples.operators().items()) if f"`{name}`" in supported]
    results = torch_operators.judge_operators(random.Random(0).sample(ops, SLICE), 3)
    verdicts = {
        (name, *item)
        for name, own in results.items()
        for item in ((k, r[:2]) for k, r in own.items())
    }
    assert len(verdicts) > 2 * SLICE
    assert {entry for entry in verdicts if entry[2][0] not in ("right", "unexported")} == set()


def test_a_wrong_translation_is_found_and_an_unread_argument_is_refused(monkeypatch):
    monkeypatch.setattr(table, "TRANSLATIONS", others := {})
    table.translates("leaky_relu")(lambda g, x: g.LeakyRelu(x))
    table.translates("log1p")(lambda g, x: g.Log(x + 1))
    for name, translation in others.items():
        monkeypatch.setitem(TRANSLATIONS, name, translation)
    x = torch.linspace(-0.01, 0.01, 9)
    results = torch_operators.judge(
        [
            sample(functional.leaky_relu, x),
            sample(functional.leaky_relu, x, 0.3),
            sample(torch.log1p, x),
        ]
    )
    assert [result.verdict for result in results] == ["right", "refused", "wrong"]
    assert results[1].detail == "its argument 'negative_slope' is not supported"


def _written(x):
    y = x.clone()
    y[..., 1:] = x[..., :-1]
    y[:, 0, -1] = 3
    y[y < 0] = 0.5
    return y


def _arithmetic(x):
    n, m = x.shape[2:]
    numbers = [n - m, -n, (n - m) // 4, (n - m) % 4, n / m, n**2, torch.sym_sqrt(n), x.numel()]
    numbers += [f(n / m) for f in (math.floor, math.ceil, math.trunc, torch.sym_int)]
    numbers += [torch.sym_max(n, m), torch.sym_min(n, m), torch.sym_sum([n, m, 2])]
    numbers += [n == m, n != m, n < m, n <= m, (n > m) & (m > 6), torch.sym_not((n >= m) | (m > 9))]
    return torch.stack([torch.scalar_tensor(number) for number in numbers]).asinh()


def fft_of_rows(x):
    z = torch.fft.rfft(x)
    moved = torch.cat([z, z.flip(0).conj() + 2j])[1:].t().to(torch.complex128)
    return moved, z.abs(), (z + 0.1j).angle()


VARYING = {
    "arithmetic": _arithmetic,
    "attention": lambda x: functional.scaled_dot_product_attention(x, x, x, is_causal=True),
    "adaptive": lambda x: functional.adaptive_avg_pool2d(x, (2, 3)),
    "nearest": lambda x: functional.interpolate(x, (7, 11)),
    "to a size": lambda x: functional.interpolate(x[..., ::2], x.shape[2:]),
    "bilinear": lambda x: functional.interpolate(x, scale_factor=1.5, mode="bilinear"),
    "pools": lambda x: functional.max_pool2d(x, 3, 2, 1) + functional.avg_pool2d(x, 3, 2, 1),
    "pads": lambda x: functional.pad(x, (1, 2, 2, 0), "reflect"),
    "norms": lambda x: functional.instance_norm(x) + functional.group_norm(x, 1),
    "statistics": lambda x: x.var((2, 3)) / x.numel() ** 0.5 + x.flatten(2).argmax(2),
    "windows": lambda x: x.unfold(3, 3, 2).flip(2).cumsum(3),
    "halves": lambda x: x[..., : x.shape[3] // 2].roll(1, 2).repeat(1, 1, 2, 1),
    "positions": lambda x: (x + torch.arange(x.shape[3])).tril().sort(2)[0],
    "writes": _written,
    "narrow floats": lambda x: (x.bfloat16() * 1e-3 + x.bfloat16()).float(),
}


def test_translations_hold_for_sizes_that_vary():
    class All(nn.Module):
        def forward(self, x):
            return {name: function(x) for name, function in VARYING.items()}

    torch.manual_seed(0)
    dims = {2: torch.export.Dim.DYNAMIC(min=6, max=40), 3: torch.export.Dim.DYNAMIC(min=6, max=40)}
    compiled = CompiledModule(
        All(), torch.randn(1, 2, 9, 12), (dims,), target=torch_operators.TARGET
    )
    for x in (torch.randn(1, 2, 6, 37), torch.randn(1, 2, 23, 6)):
        results = compiled(x)
        for name, expected in All()(x).items():
            assert_close(results[name].numpy(), expected.numpy())


def test_lengths_that_the_data_decides():
    class Counting(nn.Module):
        def forward(self, k, x):
            return k.bincount(x, minlength=3), x.repeat_interleave(k), x.unique()

    example = torch.tensor([1, 0, 1, 2]), torch.ones(4)
    compiled = CompiledModule(Counting(), example, target=torch_operators.TARGET)
    for k in ([0, 0, 0, 0], [7, 0, 2, 7]):
        inputs = torch.tensor(k), torch.tensor([2, -1.5, 2, 0])
        torch.testing.assert_close(compiled(*inputs), Counting()(*inputs))
    assert compiled(example[0], torch.tensor([math.nan, 1, math.nan, 1]))[2].isnan().sum() == 2


def test_torchvisions_layers():
    ops = pytest.importorskip("torchvision.ops")

    class Head(nn.Module):
        def forward(self, x, boxes, offsets, weights):
            rois = [boxes[ops.nms(boxes, boxes[:, 0], 0.3)]]
            return (
                ops.roi_align(x, rois, (3, 2), 0.5, aligned=True),
                ops.roi_pool(x, [boxes], 2, 0.5),
                ops.deform_conv2d(x, offsets, weights, padding=(1, 0), mask=offsets[:, :3]),
            )

    torch.manual_seed(0)
    corners = torch.rand(9, 2) * 8
    boxes = torch.cat([corners, corners + torch.rand(9, 2) * 9], 1)
    inputs = torch.randn(1, 2, 7, 8), boxes, torch.randn(1, 6, 7, 8), torch.randn(3, 2, 3, 1)
    compiled = CompiledModule(Head(), inputs, target=torch_operators.TARGET)
    torch.testing.assert_close(compiled(*inputs), Head()(*inputs))


def test_the_layers_that_passes_know_stay_whole():
    net = nn.Sequential(
        *(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Hardswish(), nn.GroupNorm(2, 4)),
        *(nn.MaxPool2d(2), nn.Upsample(scale_factor=2, mode="bilinear"), nn.AdaptiveAvgPool2d(3)),
        *(nn.LayerNorm(3), nn.Flatten(), nn.Linear(36, 2)),
    )
    model = to_onnx(torch.export.export(net.eval(), (torch.randn(1, 2, 8, 8),)))
    assert " ".join(node.op_type for node in model.graph.node) == (
        "Conv BatchNormalization HardSwish GroupNormalization MaxPool Resize AveragePool "
        "LayerNormalization Reshape Gemm"
    )
