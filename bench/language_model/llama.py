"""llama.cpp, built for this machine, on a Q4_0 file that its own quantiser writes."""

from __future__ import annotations

import ctypes
import importlib
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PACKAGES = ("llama-cpp-python", "gguf")


def install(folder: Path) -> Any:
    """Gives the package. If it is not there, it is built from its sources into `folder`."""
    sys.path.append(str(folder))
    if not (find_spec("llama_cpp") and find_spec("gguf")):
        print("building llama.cpp, which takes some minutes", file=sys.stderr)
        pip = [sys.executable, "-m", "pip", "install", "-q", "--target", str(folder)]
        environment = {"CMAKE_ARGS": "-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF", **os.environ}
        subprocess.run([*pip, "--no-binary", _PACKAGES[0], *_PACKAGES], check=True, env=environment)
        importlib.invalidate_caches()
    library = importlib.import_module("llama_cpp")
    importlib.import_module("llama_cpp._logger").set_verbose(False)
    library.llama_backend_init()
    return library


def write_q4_0(library: Any, model: Any, file: Path) -> None:
    """`model` has Llama's architecture. The file has no vocabulary, since it is given numbers."""
    gguf, config = importlib.import_module("gguf"), model.config
    floats = file.with_suffix(".f32.gguf")
    writer = gguf.GGUFWriter(floats, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weights = parameter.detach().float().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring features, where transformers pairs a head's halves.
            halves = weights.reshape(-1, 2, config.head_dim // 2, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    options = library.llama_model_quantize_default_params()
    options.ftype = library.LLAMA_FTYPE_MOSTLY_Q4_0
    status = library.llama_model_quantize(bytes(floats), bytes(file), ctypes.byref(options))
    floats.unlink()
    if status != 0:
        raise SystemExit(f"llama.cpp cannot write {file}")


class Llama:
    def __init__(self, library: Any, file: Path, threads: int, context: int, flash: bool) -> None:
        self._library = library
        model = library.llama_model_load_from_file(
            bytes(file), library.llama_model_default_params()
        )
        options = library.llama_context_default_params()
        options.n_ctx, options.flash_attn_type = context, int(flash)
        options.n_threads = options.n_threads_batch = threads
        self._context = library.llama_init_from_model(model, options)
        self._entries = library.llama_vocab_n_tokens(library.llama_model_get_vocab(model))

    def reset(self) -> None:
        self._library.llama_memory_clear(self._library.llama_get_memory(self._context), False)

    def __call__(self, tokens: NDArray[np.int64]) -> NDArray[np.float32]:
        """The logits after the last token."""
        numbers = (ctypes.c_int32 * len(tokens))(*tokens.tolist())
        batch = self._library.llama_batch_get_one(numbers, len(tokens))
        if self._library.llama_decode(self._context, batch) != 0:
            raise SystemExit("llama.cpp cannot decode")
        logits = self._library.llama_get_logits_ith(self._context, -1)
        return np.ctypeslib.as_array(logits, (self._entries,)).copy()
