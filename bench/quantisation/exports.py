"""Pretrained models from the Hugging Face hub, as PyTorch's own exporter writes them."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from pathlib import Path

from bench.quantisation import inputs


@dataclass(frozen=True)
class Pretrained:
    name: str
    kind: str = "AutoModel"
    """The class of `transformers` that loads it. Its first output is judged."""
    reads_text: bool = True

    def samples(self) -> inputs.Sets:
        if self.reads_text:
            return inputs.texts(self.name)
        from transformers import AutoImageProcessor

        processor = AutoImageProcessor.from_pretrained(self.name)
        return inputs.photographs(processor.image_mean, processor.image_std)

    def export(self, cache: Path, example: inputs.Feeds) -> Path:
        file = cache / f"{self.name.replace('/', '--')}.onnx"
        if not file.exists():
            self._export(file.with_suffix(".partial"), example)
            file.with_suffix(".partial").replace(file)
        return file

    def _export(self, file: Path, example: inputs.Feeds) -> None:
        import torch
        import transformers

        class FirstOutput(torch.nn.Module):
            def __init__(self, model: torch.nn.Module) -> None:
                super().__init__()
                self.model = model

            def forward(self, *arguments: torch.Tensor) -> torch.Tensor:
                result: torch.Tensor = self.model(*arguments)[0]
                return result

        model = FirstOutput(getattr(transformers, self.kind).from_pretrained(self.name)).eval()
        arguments = tuple(map(torch.from_numpy, example.values()))
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                model,
                arguments,
                file,
                input_names=list(example),
                output_names=["y"],
                opset_version=18,
                dynamo=False,
            )


TRANSFORMERS = {
    "distilbert": Pretrained(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "AutoModelForSequenceClassification",
    ),
    "minilm": Pretrained("sentence-transformers/all-MiniLM-L6-v2"),
    "vit": Pretrained("google/vit-base-patch16-224", "AutoModelForImageClassification", False),
    "roberta": Pretrained("FacebookAI/roberta-base"),
    "dinov2": Pretrained("facebook/dinov2-small", reads_text=False),
    "mpnet": Pretrained("sentence-transformers/all-mpnet-base-v2"),
    "bert": Pretrained("google-bert/bert-base-uncased"),
}
RESNET = Pretrained("microsoft/resnet-50", "AutoModelForImageClassification", False)
