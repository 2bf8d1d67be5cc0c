"""Pretrained models straight from `transformers`, against PyTorch."""

import pytest

from ferrule.check.tolerances import MODEL_TOLERANCE
from running import assert_close

pytestmark = pytest.mark.slow


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers", reason="run ./dev setup examples")


def assert_matches_pytorch(model, example, inputs, keys):
    """Returns the kernel of each layer."""
    import torch

    from ferrule.torch_backend import CompiledModule

    compiled = CompiledModule(model, example)
    with torch.no_grad():
        actual, expected = compiled(**inputs), model(**inputs)
    for key in keys:
        print(key, float((actual[key] - expected[key]).abs().max() / expected[key].abs().max()))
        assert_close(actual[key].numpy(), expected[key].numpy(), MODEL_TOLERANCE, key)
    return [layer["kernel"] for layer in compiled.artifact.manifest["layers"]]


@pytest.mark.parametrize(
    ("kind", "repository", "keys"),
    [
        ("AutoModel", "facebook/dinov2-small", ["last_hidden_state", "pooler_output"]),
        ("DetrForObjectDetection", "facebook/detr-resnet-50", ["logits", "pred_boxes"]),
    ],
)
def test_a_vision_model_matches_on_a_photograph(transformers, kind, repository, keys):
    import torch
    from skimage import data

    photo = torch.from_numpy(data.chelsea()[:224, 100:380]).permute(2, 0, 1)[None] / 64 - 2
    example = {"pixel_values": torch.zeros(photo.shape)}
    model = getattr(transformers, kind).from_pretrained(repository)
    assert_matches_pytorch(model, example, {"pixel_values": photo}, keys)


def test_t5_matches_on_padded_text_and_fuses_every_attention(transformers):
    import torch

    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    model = transformers.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small")
    text = "translate English to German: The house is small."
    inputs = dict(tokenizer(text, padding="max_length", max_length=16, return_tensors="pt"))
    inputs["decoder_input_ids"] = tokenizer("<pad> Das Haus ist", return_tensors="pt").input_ids
    example = {name: torch.ones_like(value) for name, value in inputs.items()}
    options = {"use_cache": False}
    kernels = assert_matches_pytorch(model, example | options, inputs | options, ["logits"])
    assert kernels.count("attention") == 18
