"""torchvision architectures with seeded random weights whose outputs depend on the input."""

from __future__ import annotations

import torch
import torchvision
from torch import nn

from bench.images import noise_images

_CONSTRUCTOR_ARGUMENTS = {
    "googlenet": {"aux_logits": False, "init_weights": False},
    "inception_v3": {"aux_logits": False, "init_weights": False},
}
_STATISTICS_BATCH = 8


def names() -> list[str]:
    """Every classification architecture of torchvision."""
    return list(torchvision.models.list_models(module=torchvision.models))


def parameter_count(name: str) -> int:
    """As torchvision states it for the architecture's published weights."""
    weights = next(iter(torchvision.models.get_model_weights(name)))
    return int(weights.meta["num_params"])


def images(count: int, size: int, seed: int) -> torch.Tensor:
    """A batch of seeded synthetic images."""
    return torch.from_numpy(noise_images((count, 3, size, size), seed))


def build(name: str, size: int) -> nn.Module:
    """The architecture in evaluation mode, ready for inputs like ``images(n, size, seed)``.

    A name of the form ``timm/NAME`` gives that pretrained model from the Hugging Face hub instead.
    """
    if name.startswith("timm/"):
        import timm

        pretrained: nn.Module = timm.create_model(name.removeprefix("timm/"), pretrained=True)
        return pretrained.eval().requires_grad_(False)
    torch.manual_seed(0)
    return settle(torchvision.models.get_model(name, **_CONSTRUCTOR_ARGUMENTS.get(name, {})), size)


def settle(model: nn.Module, size: int) -> nn.Module:
    """Gives a new image model the parameters and statistics that a trained one might have."""
    model.eval().requires_grad_(False)
    _randomise_constant_parameters(model)
    _calibrate_batch_norms(model, size)
    return model


def _randomise_constant_parameters(model: nn.Module) -> None:
    """Zeros and ones would hide a dropped bias, and a zero classifier would hide everything."""
    for name, parameter in model.named_parameters():
        if name.endswith("layer_scale"):  # ConvNeXt's starts at 1e-6, which switches blocks off.
            nn.init.uniform_(parameter, 0.1, 0.3)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.uniform_(module.weight, 0.5, 1.0)
            nn.init.normal_(module.bias, 0.4, 0.2)
        elif isinstance(module, (nn.Conv2d, nn.Linear)):
            if not module.weight.any():
                nn.init.normal_(module.weight, std=0.02)
            if module.bias is not None and not module.bias.any():
                nn.init.normal_(module.bias, std=0.01)


def _calibrate_batch_norms(model: nn.Module, size: int) -> None:
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    if not norms:
        return
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    model(images(_STATISTICS_BATCH, size, seed=1))
    model.eval()
