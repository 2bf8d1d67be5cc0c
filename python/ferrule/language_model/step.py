"""One run of a decoder as a PyTorch module, with the cache as its inputs and outputs."""

import inspect
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.cache_utils import Cache, DynamicLayer
from transformers.masking_utils import eager_mask

GROUPED_ATTENTION = "ferrule"


class _Layer(DynamicLayer):
    """Keys are kept as `[1, heads, size, length]`, which is how a product with them reads them."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.stored = [keys, values]
        self.is_initialized = True

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        keys, values = self.stored
        keys = torch.cat([keys, key_states.mT.to(keys.dtype)], dim=-1)
        values = torch.cat([values, value_states.to(values.dtype)], dim=-2)
        self.stored = [keys, values]
        return keys.float().mT, values.float()

    def get_seq_length(self) -> int:
        return self.stored[1].shape[-2]


def _attend_in_groups(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """The library's own attention copies the cache for each head that shares it."""
    scores = torch.unflatten(query, 1, (key.shape[1], -1)) @ key.mT.unsqueeze(2)
    scores = scores * (query.shape[-1] ** -0.5 if scaling is None else scaling)
    if softcap:
        scores = torch.tanh(scores / softcap) * softcap
    if attention_mask is not None:
        scores = scores + attention_mask.unsqueeze(2)
    return (scores.softmax(-1) @ value.unsqueeze(2)).flatten(1, 2).transpose(1, 2), None


AttentionInterface.register(GROUPED_ATTENTION, _attend_in_groups)
AttentionMaskInterface.register(GROUPED_ATTENTION, eager_mask)


class Step(torch.nn.Module):
    """From new tokens, and each layer's keys and values, to the logits and the longer cache."""

    def __init__(self, decoder: Any, all_logits: bool) -> None:
        super().__init__()
        self.decoder, self.all_logits = decoder, all_logits

    def forward(self, tokens: torch.Tensor, past: list[torch.Tensor]) -> list[torch.Tensor]:
        layers: list[Any] = [_Layer(*past[i : i + 2]) for i in range(0, len(past), 2)]
        options: dict[str, Any] = {cache_argument(self.decoder): Cache(layers=layers)}
        if not self.all_logits and "logits_to_keep" in _parameters(self.decoder):
            options["logits_to_keep"] = 1
        logits = self.decoder(input_ids=tokens[None], use_cache=True, **options).logits[0]
        present = [tensor for layer in layers for tensor in layer.stored]
        return [logits if self.all_logits else logits[-1], *present]


def cache_argument(decoder: Any) -> str:
    return "cache" if "cache" in _parameters(decoder) else "past_key_values"


def _parameters(decoder: Any) -> Any:
    return inspect.signature(decoder.forward).parameters
