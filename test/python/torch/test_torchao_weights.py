"""What torchao's `quantize_` writes keeps its size, and gives PyTorch's results."""

import pytest

import ferrule
from running import assert_close, run_artifact

torch = pytest.importorskip("torch")
ao = pytest.importorskip("torchao.quantization")

GROUPS = ao.granularity.PerGroup(32)


@pytest.mark.parametrize(
    ("config", "dtype", "bytes_per_weight", "tolerance"),
    [
        (
            ao.IntxWeightOnlyConfig(torch.int4, GROUPS, ao.MappingType.ASYMMETRIC),
            "float32",
            0.75,
            1e-4,
        ),
        (ao.Int8WeightOnlyConfig(), "float32", 1.15, 1e-4),
        pytest.param(ao.Int8WeightOnlyConfig(), "bfloat16", 1.15, 2e-2, marks=pytest.mark.slow),
        pytest.param(
            ao.IntxWeightOnlyConfig(torch.int4, GROUPS),
            "bfloat16",
            0.65,
            2e-2,
            marks=pytest.mark.slow,
        ),
        pytest.param(
            ao.Int8DynamicActivationIntxWeightConfig(torch.int4, GROUPS),
            "float32",
            0.75,
            1e-3,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_quantised_layers(config, dtype, bytes_per_weight, tolerance):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(96, 128), torch.nn.Linear(128, 96))
    model = model.to(getattr(torch, dtype)).eval()
    ao.quantize_(model, config)
    table = ao.IntxWeightOnlyConfig(torch.int4, GROUPS)
    ao.quantize_(model, table, lambda module, _: isinstance(module, torch.nn.Embedding))
    ids = torch.tensor([[0, 95, 17]])
    artifact = ferrule.compile(model, example_inputs=(ids,))
    assert artifact.manifest["memory"]["weights_bytes"] < (0.65 + bytes_per_weight) * 96 * 128
    (actual,) = run_artifact(artifact, [ids.numpy()])
    assert_close(actual.astype("f"), model(ids).detach().float().numpy(), tolerance)
