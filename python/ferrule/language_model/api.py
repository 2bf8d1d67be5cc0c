"""`ferrule.causal_lm`: exports a decoder with its key-value cache as state."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ..errors import Error

if TYPE_CHECKING:
    import onnx

CACHE_TYPES = ("float16", "bfloat16", "float32")
_USUAL_CONTEXT = 2048


def causal_lm(
    model: Any,
    *,
    weights: str | None = None,
    quantize_activations: bool = False,
    block_size: int = 32,
    overrides: Mapping[str, str] | None = None,
    cache: str = "float16",
    context: int | None = None,
    chunk: int = 256,
    all_logits: bool = False,
) -> "onnx.ModelProto":
    """Makes a decoder one model that `ferrule.compile` takes, and leaves the decoder unchanged.

    A run takes the next `tokens` of the text, adds them to the cache, and gives the `logits` of
    the token that follows. Resetting the state starts a new text.

    Args:
        model: a causal language model of `transformers`, or its name or folder.
        weights: "int4" or "int8" stores the weights in blocks. With "int4" the output layer, and
            an embedding table that is tied to it, have 8 bits unless `overrides` say otherwise.
        quantize_activations: lets each product with such weights round its input to 8 bits, and
            run on integer dot products.
        block_size: the weights that share a scale.
        overrides: "int4", "int8" or "float" by module path, such as `{"lm_head": "int4"}`.
        cache: the type of the keys and values: "float16", "bfloat16" or "float32".
        context: the most tokens in a text. The default is 2048, or the model's limit if lower.
        chunk: the most tokens in a run. A longer prompt takes several runs.
        all_logits: gives a row of logits for each token of a run, as scoring a text needs.
    """
    if find_spec("transformers") is None:
        raise Error("causal_lm needs the package transformers")
    from ..quantization.weights_only import check_options, quantize_weights
    from . import export

    if cache not in CACHE_TYPES:
        raise Error(f"cache must be one of {', '.join(CACHE_TYPES)}, but is {cache!r}")
    if weights is not None:
        check_options(weights, block_size)
    elif quantize_activations or overrides:
        raise Error('quantize_activations and overrides need weights="int4" or weights="int8"')
    decoder = export.load(model) if isinstance(model, str | os.PathLike) else model
    limit = export.position_limit(decoder)
    context = min(_USUAL_CONTEXT, limit or _USUAL_CONTEXT) if context is None else context
    for name, value, least in (("context", context, export.LEAST_CONTEXT), ("chunk", chunk, 1)):
        if not isinstance(value, int) or value < least:
            raise Error(f"{name} must be a whole number of at least {least}, but is {value!r}")
    if limit and context > limit:
        raise Error(f"context is {context}, but the model has only {limit} positions")

    proto = export.to_onnx(decoder, cache, context, min(chunk, context), all_logits)
    if weights is None:
        return proto
    return quantize_weights(
        proto,
        weights,
        block_size=block_size,
        quantize_activations=quantize_activations,
        overrides=dict.fromkeys(export.output_layers(decoder), "int8") | dict(overrides or {}),
    )
