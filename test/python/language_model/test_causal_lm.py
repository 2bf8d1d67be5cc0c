"""Small decoders of several architectures, with random weights, against PyTorch."""

import numpy as np
import pytest

import ferrule
from running import assert_close

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SIZES = {"vocab_size": 301, "hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 80, "head_dim": 12}
CONFIGURATIONS = {
    "llama": GROUPED | {"num_hidden_layers": 1, "tie_word_embeddings": True},
    "gpt2": {"n_positions": 40, "bos_token_id": 0, "eos_token_id": 0},
    "gemma2": GROUPED | {"sliding_window": 6, "attn_logit_softcapping": 0.5},
    "qwen3": GROUPED,
    "mixtral": GROUPED | {"num_local_experts": 4, "num_hidden_layers": 1},
    "phi3": {
        "intermediate_size": 83,
        "pad_token_id": 0,
        "max_position_embeddings": 128,
        "original_max_position_embeddings": 32,
        "rope_parameters": {
            "rope_type": "longrope",
            "short_factor": [2] * 6,
            "long_factor": [5] * 6,
        },
    },
    "gpt_neox": {"intermediate_size": 80},
    "gptj": {"rotary_dim": 4, "bos_token_id": 0, "eos_token_id": 0},
}
TOKENS = np.random.default_rng(0).integers(0, 301, 19)


def decoder(kind, **more):
    torch.manual_seed(0)
    options = SIZES | CONFIGURATIONS.get(kind, {}) | {"initializer_range": 0.1} | more
    config = transformers.AutoConfig.for_model(kind, **options)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def expected_logits(model):
    with torch.no_grad():
        return model(torch.from_numpy(TOKENS)[None]).logits[0].float().numpy()


@pytest.mark.slow
@pytest.mark.parametrize("kind", CONFIGURATIONS)
def test_prefill_and_decode_give_pytorchs_logits(kind):
    model = decoder(kind)
    step = ferrule.causal_lm(model, cache="float32", context=32, chunk=9, all_logits=True)
    with ferrule.VirtualMachine(ferrule.compile(step).path) as vm:
        logits = [vm["main"](part) for part in np.split(TOKENS, [9, 10, 11, 18])]
    assert_close(np.concatenate(logits), expected_logits(model), 1e-3)


@pytest.mark.slow
def test_experts_are_stored_in_blocks():
    model = decoder("mixtral", hidden_size=64, intermediate_size=128)
    step = ferrule.causal_lm(model, weights="int8", context=19, all_logits=True)
    artifact = ferrule.compile(step)
    assert artifact.manifest["memory"]["weights_bytes"] < 1.2 * model.num_parameters()
    with ferrule.VirtualMachine(artifact.path) as vm:
        logits = np.concatenate([vm["main"](part) for part in np.split(TOKENS, [17, 18])])
    assert_close(logits, expected_logits(model), 0.04)


def test_small_weights_and_a_16_bit_cache():
    model = decoder("llama").to(torch.bfloat16)
    options = {"weights": "int8", "quantize_activations": True, "block_size": 16}
    artifact = ferrule.compile(ferrule.causal_lm(model, context=19, chunk=3, **options))
    assert model.dtype == torch.bfloat16
    assert artifact.manifest["memory"]["weights_bytes"] < 1.4 * model.num_parameters()
    assert artifact.manifest["memory"]["state_bytes"] < 2 * 24 * 21 * 2 + 256
    expected = expected_logits(model.float())
    with ferrule.VirtualMachine(artifact.path) as vm:
        for _ in range(2):
            for start in range(0, 18, 3):
                assert_close(vm["main"](TOKENS[start : start + 3]), expected[start + 2], 0.04)
            with pytest.raises(ferrule.RunError, match="full"):
                vm["main"](TOKENS[:2])
            assert_close(vm["main"](TOKENS[18:]), expected[18], 0.04)
            with pytest.raises(ferrule.RunError, match="full"):
                vm["main"](TOKENS[:1])
            vm.reset_state()


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("gpt2", {"context": 41}, "has only 40 positions"),
        ("phi3", {"context": 33}, "has only 32 positions"),
        ("gpt2", {"weights": "int3"}, "weights must be one of int4, int8"),
        ("gpt2", {"quantize_activations": True}, 'need weights="int4"'),
        ("mamba", {}, "keeps something other than keys and values"),
    ],
)
def test_refusals(kind, options, message):
    with pytest.raises(ferrule.Error, match=message):
        ferrule.causal_lm(decoder(kind), **options)


@pytest.mark.slow
def test_calibration_with_a_bfloat16_cache_and_with_too_long_a_text():
    step = ferrule.causal_lm(decoder("gpt2", n_positions=19), cache="bfloat16", chunk=1)
    reports = []
    ferrule.quantize(step, TOKENS[:, None], weights="int8", report=reports.append)
    assert 0 < reports[0].outputs[0].loss < 0.05
    with pytest.raises(ferrule.Error, match="length of 19, of at most 18; each file"):
        ferrule.quantize(step, np.tile(TOKENS, 2)[:, None], weights="int8")
