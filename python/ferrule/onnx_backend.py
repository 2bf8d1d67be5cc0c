"""Ferrule behind the `onnx.backend` interface.

    outputs = ferrule.onnx_backend.prepare(model).run([x])

The interface gives no shapes or values ahead of a run. So a model that leaves a dimension open, or
that cannot be compiled without an input's value, such as an axis, is compiled when it is first run
with each such shape or value. No other input is ever fixed. A sequence is a list of arrays, and an
empty optional is None.
"""

from collections import OrderedDict
from collections.abc import Hashable, Mapping
from itertools import count, takewhile
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

from .check.frameworks import draws_random_numbers, input_names
from .driver.compiler import compile
from .errors import CompileError, Error, InputError
from .host.environment import discard, folder_until_exit
from .runtime.standalone import open_machine
from .tensors.files import Array
from .units import plural

_CACHED_COMPILES = 16


class _Compiled:
    """A machine, and the folder that lasts as long as it does."""

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        self._folder = folder_until_exit()
        try:
            artifact = compile(model, output_dir=self._folder / "model", **options)
            self.machine = open_machine(artifact)
        except BaseException:
            discard(self._folder)
            raise

    def __del__(self) -> None:
        if hasattr(self, "_folder"):
            discard(self._folder)


class PreparedModel(base.BackendRep):
    """What `prepare` returns. `options` are those of `ferrule.compile`."""

    def __init__(self, model: onnx.ModelProto, **options: Any) -> None:
        self._model = onnx.ModelProto()
        self._model.CopyFrom(model)
        self._options = options
        self._names = input_names(model)
        self._open = [] if options.get("shapes") else _inputs_with_open_shapes(model)
        self._containers = {v.name: v.type for v in model.graph.input if _is_container(v.type)}
        self._compiled: OrderedDict[Hashable, _Compiled] = OrderedDict()
        self._seeds = np.random.default_rng()
        self.fixed_inputs: list[str] = []
        """The inputs found so far whose values are compiled in."""
        if not self._open and not self._containers:
            self._try_compiling({})

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in graph order, a dict by name, or one array."""
        values = self._by_name(inputs)
        while (compiled := self._try_compiling(values)) is None:
            pass
        given = [
            array
            for name, value in values.items()
            if name not in self.fixed_inputs
            for array in self._tensors_of(name, value)
        ]
        if draws_random_numbers(self._model):
            given.append(np.array(self._seeds.integers(2**63)))
        results = compiled.machine.run(given)
        named = [info.name for info in compiled.machine.interface.outputs]
        tensors = dict(zip(named, results, strict=True))
        outputs = [_regrouped(output, tensors) for output in self._model.graph.output]
        names = [output.name for output in self._model.graph.output]
        return tuple.__new__(base.namedtupledict("Outputs", names), outputs)

    def _tensors_of(self, name: str, value: Any) -> list[Array]:
        if not isinstance(value, list):
            return [] if value is None else [np.asarray(value)]
        if value:
            return (
                [np.stack(value)] if self._options.get("shapes") else list(map(np.asarray, value))
            )
        content = _content_type(self._containers[name])
        return [np.zeros(_no_rows(content), helper.tensor_dtype_to_np_dtype(content.elem_type))]

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        if isinstance(inputs, Mapping):
            if set(inputs) != set(self._names):
                raise InputError(f"the model takes {self._names}, but got {list(inputs)}")
            inputs = [inputs[name] for name in self._names]
        elif not isinstance(inputs, list | tuple):
            inputs = [inputs]
        if len(inputs) != len(self._names):
            raise InputError(
                f"the model takes {plural(len(self._names), 'input')}, but got {len(inputs)}"
            )
        return {
            name: value if name in self._containers else np.asarray(value)
            for name, value in zip(self._names, inputs, strict=True)
        }

    def _options_for(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """With the shapes of what each sequence and optional holds."""
        if self._options.get("shapes") or not self._containers:
            return self._options
        shapes, constants = {}, dict(self._options.get("constants") or {})
        for name, kind in self._containers.items():
            if values[name] is None:
                constants[name] = "none"
            elif not isinstance(values[name], list):
                shapes[name] = np.shape(values[name])
            elif values[name]:
                shapes |= {f"{name}.{i}": np.shape(item) for i, item in enumerate(values[name])}
            else:
                shapes[name] = _no_rows(_content_type(kind))
        return {**self._options, "shapes": shapes, "constants": constants}

    def _try_compiling(self, values: Mapping[str, Any]) -> _Compiled | None:
        """None if it turns out that more inputs must be fixed."""
        fixed = {name: values[name] for name in self.fixed_inputs}
        shapes = {name: values[name].shape for name in self._open if name in values}
        key = (*shapes.values(), *((v.shape, v.dtype, v.tobytes()) for v in fixed.values()))
        options = self._options_for(values)
        key += (repr([options.get("shapes"), options.get("constants")]),)
        if key not in self._compiled:
            try:
                self._compiled[key] = _Compiled(_specialised(self._model, shapes, fixed), options)
            except CompileError as error:
                free = (name for name in self._names if name not in {*fixed, *self._containers})
                needed = [name for name in free if f"the model's input '{name}'" in str(error)]
                if not needed:
                    raise
                self.fixed_inputs += needed
                return None
            if len(self._compiled) > _CACHED_COMPILES:
                self._compiled.popitem(last=False)
        self._compiled.move_to_end(key)
        return self._compiled[key]


def _is_container(kind: onnx.TypeProto) -> bool:
    return kind.WhichOneof("value") in ("sequence_type", "optional_type")


def _content_type(kind: onnx.TypeProto) -> onnx.TypeProto.Tensor:
    while _is_container(kind):
        kind = getattr(kind, kind.WhichOneof("value") or "").elem_type
    return kind.tensor_type


def _no_rows(item: onnx.TypeProto.Tensor) -> tuple[int, ...]:
    return (0, *(max(size.dim_value, 0) for size in item.shape.dim))


def _regrouped(output: onnx.ValueInfoProto, tensors: Mapping[str, Array]) -> Any:
    """Undoes what the compiler makes of a sequence or an optional among the outputs."""
    name, kind = output.name, output.type
    is_optional = kind.HasField("optional_type")
    is_sequence = (kind.optional_type.elem_type if is_optional else kind).HasField("sequence_type")
    if name not in tensors:
        keys = takewhile(tensors.__contains__, (f"{name}.{i}" for i in count()))
        return [tensors[key] for key in keys] or (None if is_optional else [])
    for axis in range(tensors[name].ndim if is_sequence else 0):
        if (ends := tensors.get(f"{name}.ends{axis}")) is not None:
            return np.split(tensors[name], ends, axis)[:-1]
    return list(map(np.asarray, tensors[name])) if is_sequence else tensors[name]


def _inputs_with_open_shapes(model: onnx.ModelProto) -> list[str]:
    def is_open(tensor: onnx.TypeProto.Tensor) -> bool:
        return not tensor.HasField("shape") or not all(map(_is_fixed, tensor.shape.dim))

    names = set(input_names(model))
    return [
        value.name
        for value in model.graph.input
        if value.name in names
        and value.type.HasField("tensor_type")
        and is_open(value.type.tensor_type)
    ]


def _is_fixed(dim: onnx.TensorShapeProto.Dimension) -> bool:
    return dim.HasField("dim_value") and dim.dim_value >= 0


def _specialised(
    model: onnx.ModelProto, shapes: Mapping[str, tuple[int, ...]], fixed: Mapping[str, Array]
) -> onnx.ModelProto:
    if not shapes and not fixed:
        return model
    result = onnx.ModelProto()
    result.CopyFrom(model)
    for value in result.graph.input:
        tensor = value.type.tensor_type
        if value.name in fixed:
            constant = numpy_helper.from_array(fixed[value.name], value.name)
            if constant.data_type != tensor.elem_type:
                wanted = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
                raise InputError(
                    f"input '{value.name}' has dtype {fixed[value.name].dtype}, "
                    f"but the model takes {wanted}"
                )
            result.graph.initializer.append(constant)
        elif value.name in shapes:
            shape = shapes[value.name]
            if not tensor.HasField("shape"):
                tensor.shape.SetInParent()
                tensor.shape.dim.extend(onnx.TensorShapeProto.Dimension() for _ in shape)
            if len(shape) != (rank := len(tensor.shape.dim)):
                raise InputError(
                    f"input '{value.name}' has rank {len(shape)}, but the model takes rank {rank}"
                )
            for dim, extent in zip(tensor.shape.dim, shape, strict=True):
                if not _is_fixed(dim):
                    dim.dim_value = extent
    return result


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
    """Only the device counts: `prepare` says what it cannot compile, and why."""
    return supports_device(device)


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
    """`options` are those of `ferrule.compile`, such as `target`."""
    if not supports_device(device):
        raise Error(f"the device must be 'CPU', not {device!r}")
    # onnx's test runner passes its tolerances along.
    return PreparedModel(model, **{k: v for k, v in options.items() if k not in ("rtol", "atol")})


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Any = None,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Runs one node on a list with an array for each input that it names."""
    given = [name for name in node.input if name]
    if len(inputs) != len(given):
        raise InputError(f"the node takes {plural(len(given), 'input')}, but got {len(inputs)}")
    values = dict(zip(given, map(np.asarray, inputs), strict=True))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in values.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = helper.make_opsetid("", opset_version or onnx.defs.onnx_opset_version())
    graph = helper.make_graph([node], node.op_type, declared, results)
    return run_model(helper.make_model(graph, opset_imports=[opset]), values, device, **options)
