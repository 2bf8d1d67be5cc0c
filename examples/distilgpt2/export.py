"""Exports one decoding step of distilgpt2 to ONNX: a token and the cache in, both grown out."""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, PreTrainedModel

REPOSITORY = "distilbert/distilgpt2"


class AppendingCache:
    """Stands in for the library's cache, so that its tensors are inputs and outputs."""

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        self.tensors = list(tensors)

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, **_: object
    ) -> tuple[torch.Tensor, torch.Tensor]:
        for place, rows in ((2 * layer, keys), (2 * layer + 1, values)):
            self.tensors[place] = torch.cat([self.tensors[place], rows], dim=2)
        return self.tensors[2 * layer], self.tensors[2 * layer + 1]


class Step(torch.nn.Module):
    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, token: torch.Tensor, past: list[torch.Tensor]) -> list[torch.Tensor]:
        decoder, cache = self.model.transformer, AppendingCache(past)
        hidden = decoder.wte(token) + decoder.wpe(torch.full_like(token, past[0].shape[2]))
        for block in decoder.h:
            hidden = block(hidden, cache)  # One new token sees all of the past: there is no mask.
        return [self.model.lm_head(decoder.ln_f(hidden))[0, 0], *cache.tensors]


def load() -> PreTrainedModel:
    return AutoModelForCausalLM.from_pretrained(REPOSITORY).eval()


def export(path: Path) -> None:
    model = load()
    heads, width = model.config.n_head, model.config.n_embd
    names = [f"{kind}{i}" for i in range(model.config.n_layer) for kind in ("keys", "values")]
    past = [torch.zeros(1, heads, 3, width // heads) for _ in names]
    length = torch.export.Dim("length", max=model.config.n_positions - 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        Step(model).eval(),
        (torch.zeros(1, 1, dtype=torch.int64), past),
        path,
        input_names=["token", *(f"past_{name}" for name in names)],
        output_names=["logits", *(f"present_{name}" for name in names)],
        dynamic_shapes=(None, [{2: length}] * len(names)),
        external_data=False,
        verbose=False,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="the .onnx file to write")
    export(parser.parse_args().path)
