"""Samples from PyTorch's operator database, harder values for them, and what counts as right."""

from __future__ import annotations

import contextlib
import itertools
import math
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ferrule.check.tolerances import LAYER_TOLERANCE

TYPES = {"f32": torch.float32, "int64": torch.int64, "bool": torch.bool}

_OUT_OF_SCOPE = re.compile(
    r"^(linalg|special|sparse)\.|sparse|^jiterator|^torch\.ops"
    # Linear algebra, and special functions, under their older names.
    r"|^(cholesky|geqrf|logdet|lu|ormqr|pinverse|qr|svd|triangular_solve|matrix_exp)|_lowrank$"
    r"|^(digamma|erfinv|i0|igammac?|lgamma|mvlgamma|polygamma)$"
    # Conversions to complex types.
    r"|^(cdouble|cfloat|chalf)$"
    # Random, or uninitialised.
    r"|^(bernoulli|cauchy|exponential|geometric|log_normal|multinomial|normal|uniform)$|^rand"
    r"|dropout|rrelu|fractional_max_pool|empty|^resize(_as)?_$"
)
# Which of several equal elements these choose is unspecified.
_CHOOSE_AMONG_TIES = {"argsort", "kthvalue", "median", "mode", "nanmedian", "sort", "topk"}
# Their first operand must be in order.
_NEED_ORDER = {"bucketize", "searchsorted"}
# PyTorch's comparisons give these no order once they meet a NaN.
_CANNOT_ORDER_NAN = {"cdist", "mode", "nn.functional.pdist", "unique"}
# Where these meet an infinity, the order of their steps decides between it and NaN. So the two
# count as equal.
_MIX_INFINITIES = re.compile(r"(var|std)_mean|native_\w+_norm")
# For these it also decides which results an infinity reaches, as when its weight is 0. So only the
# results that are finite on both sides are compared.
_SPREAD_INFINITIES = re.compile(
    r"fft|stft|attention|interpolate\.\w*(linear|cubic)|upsample_bi|grid_sample|margin_loss"
    r"|embedding_bag"
)
# A cast of an infinity to an integer is undefined.
_NEED_FINITE = {"byte", "char", "short", "int", "long", "to"}
_MOST_OTHERS = 2


def operators() -> dict[str, Any]:
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db if not _OUT_OF_SCOPE.search(op.name)}


@dataclass
class Sample:
    label: str
    """Its type and its place among the operator's samples: `f32 3`."""
    function: Callable[..., Any]
    arguments: Any
    """`(args, kwargs)`. The tensors among them are the model's inputs."""
    name: str = ""

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [leaf for leaf in pytree.tree_leaves(self.arguments) if torch.is_tensor(leaf)]

    def __call__(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        remaining = iter(tensors)
        leaves, structure = pytree.tree_flatten(self.arguments, lambda x: isinstance(x, torch.Size))
        leaves = [next(remaining) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        args, kwargs = pytree.tree_unflatten(leaves, structure)
        results = pytree.tree_leaves(self.function(*args, **kwargs))
        results = [r if torch.is_tensor(r) else torch.full((), r) for r in results if r is not None]
        return [torch.view_as_real(r.resolve_conj()) if r.is_complex() else r for r in results]

    def eagerly(self, tensors: Sequence[torch.Tensor]) -> list[np.ndarray[Any, Any]] | None:
        """None if PyTorch refuses these values."""
        with contextlib.suppress(Exception), torch.no_grad():
            results = self([tensor.clone() for tensor in tensors])
            return [r.float().numpy() if r.dtype == torch.bfloat16 else r.numpy() for r in results]
        return None

    def variants(self) -> Iterator[tuple[str, list[torch.Tensor]]]:
        """The inputs as they are, and then with harder values in their floats."""
        yield "plain", self.tensors
        if self.name in _NEED_ORDER or not any(t.is_floating_point() for t in self.tensors):
            return
        generator = torch.Generator().manual_seed(0)

        def sprinkled(x: torch.Tensor, value: float, share: float) -> torch.Tensor:
            return x.masked_fill(torch.rand(x.shape, generator=generator) < share, value)

        changes: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
            "large": lambda x: x * 32,
            "small": lambda x: x / 4096,
            "sparse": lambda x: sprinkled(x, 0, 0.5),
        }
        for name, change in changes.items():
            yield name, [change(t) if t.is_floating_point() else t for t in self.tensors]
        first, *others = self.tensors
        if first.is_floating_point() and self.name not in _NEED_FINITE:
            yield "masked", [sprinkled(first, -math.inf, 0.3), *others]
            share = 0 if self.name in _CANNOT_ORDER_NAN else 0.05
            yield "infinite", [sprinkled(sprinkled(first, math.inf, 0.1), math.nan, share), *others]

    def difference(self, variant: str, tensors: Sequence[torch.Tensor], actual: Any) -> str | None:
        """How `actual` differs from PyTorch's results, or None if it is right."""
        expected = self.eagerly(tensors)
        if expected is None:
            return None
        exact = self.eagerly([t.double() if t.is_floating_point() else t for t in tensors])
        has_ties = variant in ("sparse", "masked", "infinite") or not self.label.startswith("f32")
        for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            if has_ties and self.name in _CHOOSE_AMONG_TIES and (index or self.name == "argsort"):
                continue
            if variant == "infinite" and "max_pool" in self.name and (index or "back" in self.name):
                continue  # Several NaNs are a tie too.
            is_hard = variant in ("masked", "infinite") and got.shape == wanted.shape
            if is_hard and _MIX_INFINITIES.search(self.name):
                got = np.where(np.isfinite(wanted) | np.isfinite(got), got, wanted)
            if is_hard and _SPREAD_INFINITIES.search(self.name):
                got = np.where(np.isfinite(wanted) & np.isfinite(got), got, wanted)
            got = got.astype(np.float32) if got.dtype.name == "bfloat16" else got
            problem = _difference(got, wanted, exact[index] if exact else wanted)
            if problem:
                return f"{variant} values, output {index}: {problem}"
        return None


def _difference(got: Any, wanted: Any, exact: Any) -> str | None:
    """The numerical contract, against PyTorch in f32 or in f64."""
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return f"{got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}"
    is_right = (got == wanted) | ((got != got) & (wanted != wanted))
    if wanted.dtype.kind == "f" and exact.shape == wanted.shape:
        allowed = LAYER_TOLERANCE * np.abs(wanted[np.isfinite(wanted)], dtype=float).max(initial=0)
        with np.errstate(all="ignore"):
            own_error = np.abs(wanted - exact.astype(float))
            allowed = max(allowed, 4 * own_error[np.isfinite(own_error)].max(initial=0))
            for reference in (wanted, exact):
                is_right |= np.abs(got - reference.astype(float)) <= allowed
                is_right |= got == reference.astype(got.dtype)
    return None if is_right.all() else f"{got[~is_right][:3]}, not {wanted[~is_right][:3]}"


def samples_of(op: Any, most: int | None) -> list[Sample]:
    """All the samples in f32, or a seeded choice of `most`; and a few in each other type."""
    chosen: list[Sample] = []
    for label, dtype in TYPES.items():
        if dtype not in op.supported_dtypes("cpu"):
            continue
        torch.manual_seed(0)
        # `op.sample_inputs` seeds every device for each sample, which takes far longer.
        found = [
            Sample(f"{label} {index}", op.op, ((s.input, *s.args), s.kwargs), op.full_name)
            for index, s in enumerate(op.sample_inputs_func(op, "cpu", dtype, False))
        ]
        random.Random(op.full_name).shuffle(found)
        count = most if label == "f32" else min(math.ceil((most or len(found)) / 4), _MOST_OTHERS)
        usable = (sample for sample in found if _is_usable(sample))
        chosen += itertools.islice(usable, count)
    return chosen


def _is_usable(sample: Sample) -> bool:
    tensors = sample.tensors
    if any(t.layout != torch.strided or t.is_complex() for t in tensors):
        return False
    return bool(sample.eagerly(tensors))
