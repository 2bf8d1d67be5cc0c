"""Exports a `Step`, once it has been seen to compute what its decoder does."""

import copy
import os
from typing import Any

import onnx
import torch
import transformers
from transformers.cache_utils import Cache, DynamicLayer

from ..errors import CompileError
from ..folder.interface import RANGE_KEY, STATE_KEY
from ..torch import export
from .step import GROUPED_ATTENTION, Step, cache_argument

# Export takes a size of 0 or 1 as fixed, and two equal sizes as one.
_EXAMPLE_PAST, _EXAMPLE_TOKENS = 3, 2
LEAST_CONTEXT = _EXAMPLE_PAST + _EXAMPLE_TOKENS
_TOLERANCE = 1e-3
_WRAPPER = "decoder."


def load(name: str | os.PathLike[str]) -> Any:
    try:
        return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    except (OSError, ValueError) as error:
        raise CompileError(f"{name}: cannot be loaded as a language model: {error}") from None


def position_limit(decoder: Any) -> int | None:
    if not isinstance(decoder, transformers.PreTrainedModel) or not decoder.can_generate():
        raise CompileError(
            f"expected a causal language model of transformers, but got {type(decoder).__name__}"
        )
    if decoder.config.is_encoder_decoder:
        raise CompileError(
            f"{type(decoder).__name__} has an encoder; give each part an entry point"
        )
    config = decoder.config.get_text_config()
    limit = getattr(config, "max_position_embeddings", None)
    rope = getattr(config, "rope_parameters", None) or {}
    for parameters in (rope, *rope.values()):
        if isinstance(parameters, dict) and parameters.get("rope_type") == "longrope":
            limit = parameters.get("original_max_position_embeddings", limit)
    return limit if isinstance(limit, int) and limit > 0 else None


def output_layers(decoder: Any) -> list[str]:
    head = decoder.get_output_embeddings()
    return [path for path, module in decoder.named_modules() if module is head]


def to_onnx(
    decoder: Any, cache: str, context: int, chunk: int, all_logits: bool
) -> onnx.ModelProto:
    with torch.no_grad(), export.quiet():
        step, past = _verified_step(_in_f32(decoder), all_logits)
    past = [tensor.to(getattr(torch, cache)).contiguous() for tensor in past]
    length: Any = torch.export.Dim.DYNAMIC
    shapes = {0: length}, [{3 - place % 2: length} for place in range(len(past))]
    tokens = torch.zeros(_EXAMPLE_TOKENS, dtype=torch.int64)
    model = export.from_exported_program(export.export_module(step, (tokens, past), shapes))
    _name_interface(model, context, chunk)
    return model


def _in_f32(decoder: Any) -> Any:
    """A copy that shares the weights that are f32 already."""
    weights = {
        id(weight): torch.nn.Parameter(weight.detach().to("cpu", torch.float32), False)
        for weight in decoder.parameters()
        if type(weight) is torch.nn.Parameter and weight.is_floating_point()
    }
    return copy.deepcopy(decoder, weights).float().eval()


def _fix_frequencies(decoder: Any) -> None:
    """Some rotary embeddings test on each run if the text has passed `position_limit`.

    It never does, so they can keep the frequencies that a run on a short text has left.
    """

    def fixed(kind: str) -> str:
        return "default" if "dynamic" in kind or kind == "longrope" else kind

    for module in decoder.modules():
        kinds = getattr(module, "rope_type", None)
        if isinstance(kinds, str):
            module.rope_type = fixed(kinds)
        elif isinstance(kinds, dict):
            module.rope_type = {layer: fixed(kind) for layer, kind in kinds.items()}


def _verified_step(decoder: Any, all_logits: bool) -> tuple[Step, list[torch.Tensor]]:
    """A step that continues a text as the decoder does, and the cache that it was tried on."""
    name = type(decoder).__name__
    entries = decoder.get_input_embeddings().weight.shape[0]
    tokens = torch.randint(entries, (LEAST_CONTEXT,), generator=torch.Generator().manual_seed(0))
    decoder.set_attn_implementation("eager")
    expected = decoder(input_ids=tokens[None], use_cache=False).logits[0, _EXAMPLE_PAST:]
    expected = expected if all_logits else expected[-1]
    _fix_frequencies(decoder)
    cache = Cache(layer_class_to_replicate=DynamicLayer)
    refusal = f"{name} keeps something other than keys and values from token to token"
    try:
        options = {cache_argument(decoder): cache}
        decoder(input_ids=tokens[None, :_EXAMPLE_PAST], use_cache=True, **options)
        layers: list[Any] = cache.layers
        past = [tensor for layer in layers for tensor in (layer.keys.mT, layer.values)]
    except Exception as error:  # A model may refuse a plain cache in any way.
        raise CompileError(refusal) from error

    step = Step(decoder, all_logits)
    # A model may not take our attention, or may have more in its own.
    for attention in [GROUPED_ATTENTION] * decoder.is_backend_compatible() + ["eager"]:
        decoder.set_attn_implementation(attention)
        error_of_step = (step(tokens[_EXAMPLE_PAST:], past)[0] - expected).abs().max()
        if past and error_of_step <= _TOLERANCE * expected.abs().max():
            return step, past
    raise CompileError(refusal)


def _name_interface(model: onnx.ModelProto, context: int, chunk: int) -> None:
    """Also marks the cache as state, and gives the dimensions their ranges."""
    graph = model.graph
    tokens, *past = graph.input
    logits, *present = graph.output
    names = {logits.name: "logits"}
    ranges = {"count": f"1..{chunk}", "length": f"0..{context - 1}", "total": f"1..{context}"}
    metadata = {RANGE_KEY + name: bounds for name, bounds in ranges.items()}
    for output in graph.output:
        for size in output.type.tensor_type.shape.dim:
            size.ClearField("dim_param")
    for place, (old, new) in enumerate(zip(past, present, strict=True)):
        name = f"{('keys', 'values')[place % 2]}{place // 2}"
        names |= {old.name: name, new.name: f"{name}.next"}
        metadata[STATE_KEY + name] = names[new.name]
        old.type.tensor_type.shape.dim[3 - place % 2].dim_param = "length"
        new.type.tensor_type.shape.dim[3 - place % 2].dim_param = "total"
    tokens.type.tensor_type.shape.dim[0].dim_param = "count"
    for value in (*graph.input, *graph.output):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        node.name = node.name.removeprefix(_WRAPPER)
        for entry in node.metadata_props:
            if entry.key == "ferrule.module":
                entry.value = entry.value.removeprefix(_WRAPPER)
    onnx.helper.set_metadata_props(model, metadata)
