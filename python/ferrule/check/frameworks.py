"""Runs a model in the framework that it came from."""

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from ..driver.source import Source
from ..errors import CompileError, RunError
from ..folder.interface import BUFFER_KEY
from ..host.environment import log
from ..tensors.element_types import from_torch, is_float, is_foreign, to_torch
from ..tensors.files import Array
from ..tensors.onnx_files import load_model, serialised

Reference = Callable[[Sequence[Array]], list[Array]]
"""Takes a model's inputs in graph order, and returns its outputs."""

_FATAL_ONLY = 4
_RANDOM_OPERATORS = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike"}
_RANDOM_OPERATORS |= {"RandomUniform", "RandomUniformLike"}


def load_onnx(source: Source) -> onnx.ModelProto:
    if source.proto is not None:
        return source.proto
    assert source.path is not None
    try:
        return load_model(source.path)
    except Exception as error:  # protobuf, onnx and the file system each have their own.
        raise CompileError(f"{source.label}: not a readable ONNX model: {error}") from None


def runtime_session(model: onnx.ModelProto) -> Any:
    """ONNX Runtime with graph optimisation off, so that a Q/DQ graph is evaluated as written."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = 1
    with serialised(model) as source:
        return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def onnx_runtime(model: onnx.ModelProto, label: str = "<model>") -> Reference:
    try:
        session = runtime_session(model)
    except Exception as error:  # ONNX Runtime's exceptions share no base but this.
        raise RunError(f"{label}: ONNX Runtime cannot load it: {error}") from None
    return _by_position(session, model, f"{label}: ONNX Runtime")


def onnx_evaluator(model: onnx.ModelProto, label: str = "<model>") -> Reference:
    """The ONNX project's own evaluator: slow, but it runs much that ONNX Runtime refuses."""
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.ops import load_op

    # It has these only from opset 19. Later versions add to the earlier ones, and change nothing.
    names = ("QuantizeLinear", "DequantizeLinear")
    newest = [type(name, (load_op("", name),), {"op_domain": ""}) for name in names]
    try:
        evaluator = ReferenceEvaluator(model, new_ops=newest)
    except Exception as error:
        raise RunError(f"{label}: onnx.reference cannot load it: {error}") from None
    return _by_position(evaluator, model, f"{label}: onnx.reference")


def any_onnx_reference(
    model: onnx.ModelProto, label: str, warn: bool = True
) -> tuple[str, Reference]:
    """ONNX Runtime if it takes the model, and its name."""
    codes = {v.type.tensor_type.elem_type for v in (*model.graph.input, *model.graph.output)}
    # ONNX Runtime's Python interface takes only NumPy's own types.
    if any(is_foreign(onnx.helper.tensor_dtype_to_np_dtype(code)) for code in codes - {0}):
        return "onnx.reference", onnx_evaluator(model, label)
    try:
        return "ONNX Runtime", onnx_runtime(model, label)
    except RunError as refusal:
        (log.warning if warn else log.debug)("%s", refusal)
        return "onnx.reference", onnx_evaluator(model, label)


def input_names(model: onnx.ModelProto) -> list[str]:
    """Weights that are also listed as inputs are constants."""
    constants = {tensor.name for tensor in model.graph.initializer}
    return [value.name for value in model.graph.input if value.name not in constants]


def is_random(node: onnx.NodeProto) -> bool:
    return node.op_type in _RANDOM_OPERATORS and node.domain in ("", "ai.onnx")


def draws_random_numbers(model: onnx.ModelProto) -> bool:
    """The compiled model then takes a seed as its last input."""

    def draws(graph: onnx.GraphProto) -> bool:
        return any(
            is_random(node) or any(draws(attribute.g) for attribute in node.attribute)
            for node in graph.node
        )

    return draws(model.graph)


def _by_position(session: Any, model: onnx.ModelProto, who: str) -> Reference:
    names = input_names(model)

    def run(inputs: Sequence[Array]) -> list[Array]:
        try:
            with np.errstate(all="ignore"):
                outputs = session.run(None, dict(zip(names, inputs, strict=True)))
        except Exception as error:
            raise RunError(f"{who} cannot run it: {error}") from None
        return [np.asarray(output) for output in outputs]

    return run


def _module_of(exported: Any, in_f64: bool, is_copied: bool = False) -> Any:
    """With each top-k sorted, as Ferrule's is: the program leaves the order open."""
    import torch

    module = exported.module()
    if in_f64 or is_copied:
        module = copy.deepcopy(module)
    if in_f64:
        module = module.double()
    for node in list(module.graph.nodes):
        if node.target == torch.ops.aten.topk.default:
            node.args = node.args[:4]
            node.kwargs = {**node.kwargs, "sorted": True}
        elif in_f64 and node.target == torch.ops.aten._assert_tensor_metadata.default:
            module.graph.erase_node(node)
    module.recompile()
    return module


def pytorch(exported: Any, label: str, in_f64: bool = False) -> Reference:
    """Runs an ExportedProgram. Arguments that are not tensors keep their exported values."""
    return _calling(functools.cache(lambda: _module_of(exported, in_f64)), exported, label, in_f64)


def pytorch_with_states(
    exported: Any, label: str, model: onnx.ModelProto, states: Sequence[str], in_f64: bool
) -> Reference:
    """Takes the inputs of `model`, the program's translation, and adds the next `states`."""
    from ..torch.aliases import merge_aliases

    metadata = {entry.key: entry.value for entry in model.metadata_props}
    targets = {
        name: metadata[BUFFER_KEY + name] for name in states if BUFFER_KEY + name in metadata
    }

    @functools.cache
    def load() -> tuple[Any, dict[str, tuple[Any, Any]]]:
        """A copy, whose buffers may be written, and each of those with its exported value."""
        module = _module_of(merge_aliases(exported), in_f64, is_copied=True)
        found = {name: operator.attrgetter(path)(module).detach() for name, path in targets.items()}
        return module, {name: (buffer, buffer.clone()) for name, buffer in found.items()}

    call = _calling(lambda: load()[0], exported, label, in_f64)

    def run(inputs: Sequence[Array]) -> list[Array]:
        values, buffers = dict(zip(input_names(model), inputs, strict=True)), load()[1]
        versions = {}
        for name, (buffer, initial) in buffers.items():
            buffer.copy_(to_torch(values[name]) if values.get(f"{name}.is_set", True) else initial)
            versions[name] = buffer._version
        outputs = call([value for name, value in values.items() if name not in states])
        for name, (buffer, _) in buffers.items():
            if buffer._version != versions[name]:
                values |= {name: from_torch(buffer.clone()), f"{name}.is_set": np.array(True)}
        return [*outputs, *(values[name] for name in states)]

    return run


def _calling(module: Callable[[], Any], exported: Any, label: str, in_f64: bool) -> Reference:
    import torch
    from torch.utils import _pytree as pytree

    signature = exported.graph_signature
    leaves = [spec.arg for spec in signature.input_specs if spec.kind.name == "USER_INPUT"]

    def run(inputs: Sequence[Array]) -> list[Array]:
        if in_f64:
            inputs = [x.astype(np.float64) if is_float(x.dtype) else x for x in inputs]
        tensors = (to_torch(array) for array in inputs)
        values = [leaf.value if hasattr(leaf, "value") else next(tensors) for leaf in leaves]
        args, kwargs = pytree.tree_unflatten(values, exported.call_spec.in_spec)
        try:
            with torch.no_grad():
                results = pytree.tree_leaves(module()(*args, **kwargs))
        except Exception as error:
            raise RunError(f"{label}: PyTorch cannot run it: {error}") from None
        return [
            from_torch(result.clone()) if torch.is_tensor(result) else np.asarray(result)
            for result in results
            if result is not None
        ]

    return run
