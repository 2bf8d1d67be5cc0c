"""The ONNX files of the networks, and an input for each."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

from bench import models
from bench.runtimes import Array

TOKENS = 128


def exported(name: str, cache: Path, open_axes: Sequence[int] = ()) -> tuple[Path, Array]:
    """Of a function in `networks`. A file that the cache lacks is made."""
    file = cache / f"{name}{'_open' if open_axes else ''}.onnx"
    example = cache / f"{name}.npy"
    if not file.exists():
        import torch

        from bench.kinds import networks

        print(f"exporting {file}", file=sys.stderr)
        cache.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        network, x = getattr(networks, name)()
        np.save(example, x.numpy())
        models.save(models.to_onnx(network.eval(), x, open_axes), file)
    return file, np.load(example)


def minilm(variant: str) -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{variant}.onnx"))


def tokens() -> dict[str, NDArray[np.int64]]:
    """MiniLM's inputs."""
    ids = np.random.default_rng(0).integers(1000, 30000, (1, TOKENS))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
