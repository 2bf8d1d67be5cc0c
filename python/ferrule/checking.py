"""Holds a compiled model to the numerical contract, against the framework that it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from . import boundary, reference, unrounded
from .compiler import compile
from .contract import Verdict, compare_float, compare_quantised
from .emulation import open_machine
from .errors import InputError
from .interface import Interface, TensorInfo
from .reference import Reference
from .source import Source
from .tensor_files import Array

# Where in their ranges the dimensions lie in successive samples: both ends come first.
_SAMPLE_SIZES = (1.0, 0.0, 0.5, 0.3, 0.8, 0.1, 0.6, 0.9)
_FLOAT_SAMPLES = 3
_QUANTISED_SAMPLES = 8
_PREPROCESSING_OPTIONS = ("input_type", "input_layout", "mean", "std")


@dataclass(frozen=True)
class Oracle:
    """What a compiled model is compared with."""

    name: str
    run: Reference
    model: onnx.ModelProto | None = None
    """None where `run` takes the same inputs as the compiled model."""
    run_float: Reference | None = None
    """For a quantised model, the float model that both are measured from."""
    units: Sequence[float | None] = ()
    """For a quantised model, the quantisation step of each output."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The compile options that make the compiled inputs and outputs differ from the source's."""

    def random_samples(
        self, interface: Interface, count: int | None, seed: int
    ) -> list[list[Array]]:
        count = count or (_QUANTISED_SAMPLES if self.run_float else _FLOAT_SAMPLES)
        return [
            interface.random_inputs(seed + index, _SAMPLE_SIZES[index % len(_SAMPLE_SIZES)])
            for index in range(count)
        ]

    def judge(
        self,
        interface: Interface,
        samples: Sequence[Sequence[Array]],
        results: Sequence[Sequence[Array]],
    ) -> list[Verdict]:
        """A verdict on each output. `results` are the compiled model's outputs for `samples`."""
        inputs = [source_inputs(self.model, interface, sample, self.options) for sample in samples]
        expected = list(zip(*map(self.run, inputs), strict=True))
        floats = list(zip(*map(self.run_float, inputs), strict=True)) if self.run_float else None
        if len(expected) != len(interface.outputs):
            detail = f"{self.name} gives {len(expected)} outputs, not {len(interface.outputs)}"
            return [Verdict(False, detail)] * len(interface.outputs)
        verdicts = []
        for index, info in enumerate(interface.outputs):
            actual = [result[index] for result in results]
            if expected[index][0].dtype.kind == "f":
                actual = [_dequantise(info, array) for array in actual]
            if floats is None:
                verdicts.append(compare_float(actual, expected[index]))
            elif [a.shape for a in floats[index]] != [e.shape for e in expected[index]]:
                raise InputError(f"the float model's output '{info.name}' has another shape")
            else:
                unit = self.units[index]
                verdicts.append(compare_quantised(actual, expected[index], floats[index], unit))
        return verdicts


def find_oracle(
    source: Source, options: Mapping[str, Any], float_model: Source | None = None
) -> Oracle:
    """`options` are those that `source` is compiled with."""
    if source.is_mlir:
        plain = compile(source, **{**options, "reference_after": "import"})
        return Oracle("the reference lowering", open_machine(plain).run)

    model = reference.load_onnx(source)
    if options.get("outputs") or options.get("state"):
        return _oracle_for_part(source, model, options, float_model)
    name, run = _framework(source, model)
    if not unrounded.is_quantised(model):
        return Oracle(name, run, model, options=options)
    if float_model is None:
        _, run_float = reference.any_onnx_reference(unrounded.without_rounding(model), source.label)
    else:
        floats = reference.load_onnx(float_model)
        if len(floats.graph.output) != len(model.graph.output):
            raise InputError(f"{float_model.label}: has not the same outputs as {source.label}")
        _, run_float = _framework(float_model, floats)
    return Oracle(name, run, model, run_float, unrounded.output_units(model), options)


def _oracle_for_part(
    source: Source, whole: onnx.ModelProto, options: Mapping[str, Any], float_model: Source | None
) -> Oracle:
    """PyTorch has no names for the tensors inside a program, so the ONNX form stands for it."""

    def runner(model: onnx.ModelProto) -> tuple[str, Reference]:
        part = boundary.Part(model, options)
        name, run = reference.any_onnx_reference(part.model, source.label)
        return name, part.keeping_state(run)

    name, run = runner(whole)
    seen = boundary.Part(whole, options).as_callers_see_it()
    if not unrounded.is_quantised(seen):
        return Oracle(name, run, seen, options=options)
    floats = reference.load_onnx(float_model) if float_model else unrounded.without_rounding(whole)
    return Oracle(name, run, seen, runner(floats)[1], unrounded.output_units(seen), options)


def _framework(source: Source, model: onnx.ModelProto) -> tuple[str, Reference]:
    if source.exported is not None:
        return "PyTorch", reference.pytorch(source.exported, source.label)
    return reference.any_onnx_reference(model, source.label)


def source_inputs(
    model: onnx.ModelProto | None,
    interface: Interface,
    inputs: Sequence[Array],
    options: Mapping[str, Any],
) -> list[Array]:
    """The inputs of `model` that those of its compiled form stand for."""
    converted = list(inputs)
    if model is None:
        return converted
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    floats = [
        index
        for index, name in enumerate(reference.input_names(model))
        if types[name] == onnx.TensorProto.FLOAT
    ]
    # The compiler preprocesses the one float input, or among several the one image.
    preprocessed = any(options.get(key) is not None for key in _PREPROCESSING_OPTIONS)
    for index in floats:
        info, array = interface.inputs[index], inputs[index]
        is_image = preprocessed and (len(floats) == 1 or array.ndim == 4)
        converted[index] = (
            _preprocess(array, info, options) if is_image else _dequantise(info, array)
        )
    return converted


def _dequantise(info: TensorInfo, array: Array) -> Array:
    if info.scale is None:
        return array
    return np.asarray((array.astype(np.float32) - info.zero_point) * np.float32(info.scale))


def _preprocess(array: Array, info: TensorInfo, options: Mapping[str, Any]) -> Array:
    if options.get("input_type") in (None, "float32"):
        array = _dequantise(info, array)
    if options.get("input_layout") == "nhwc":
        array = np.moveaxis(array, -1, 1)

    def per_channel(key: str, default: float) -> Array:
        values = np.asarray(default if options.get(key) is None else options[key], np.float32)
        return values.reshape(-1, *[1] * (array.ndim - 2))

    normalised = (array.astype(np.float32) - per_channel("mean", 0)) / per_channel("std", 1)
    return np.ascontiguousarray(normalised)
