"""Damages a model's structure at random, and checks what the importer makes of it."""

import copy
import shutil
import subprocess

import numpy as np
import onnx
import pytest

from build_tree import ROOT

ODD_INTEGERS = (0, 0, 1, 1, -1, 2, 3, -2, 5, 17, 2**20, 2**31, 2**62, 2**63 - 1, -(2**63))
ODD_FLOATS = (0, -1, 0.3, 1e-30, 1e30, np.inf, np.nan)


def importer():
    path = shutil.which("ferrule-import", path=ROOT / "build/bin")
    return path or pytest.skip("needs build/bin/ferrule-import")


def survives_import(data):
    """Fails on a crash, a hang or invalid IR; otherwise gives "accepted" or "refused"."""
    result = subprocess.run([importer()], input=data, capture_output=True, timeout=60)
    assert result.returncode in (0, 1), (result.returncode, result.stderr)
    return "refused" if result.returncode else "accepted"


def mutate(model, random):
    """The bytes of `model` after one to three changes."""
    model = copy.deepcopy(model)
    for _ in range(random.integers(1, 4)):
        _pick(random, _CHANGES)(model, random)
    return model.SerializeToString()


def _pick(random, items):
    return items[random.integers(len(items))]


def _change_list(values, random, choices=ODD_INTEGERS):
    action = random.integers(4)
    if action == 0 or not values:
        values.append(_pick(random, choices))
    elif action == 1:
        values.pop()
    else:
        values[random.integers(len(values))] = _pick(random, choices)


def _change_attribute(model, random):
    node = _pick(random, model.graph.node)
    if not node.attribute:
        return
    attribute = _pick(random, node.attribute)
    attribute.i = _pick(random, ODD_INTEGERS)
    attribute.f = _pick(random, ODD_FLOATS)
    _change_list(attribute.ints, random)


def _change_wiring(model, random):
    graph = model.graph
    names = ["", *(value.name for value in (*graph.input, *graph.initializer))]
    node = _pick(random, graph.node)
    _change_list(node.input if random.integers(5) else node.output, random, names)


def _change_input(model, random):
    if not model.graph.input:
        return
    tensor = _pick(random, model.graph.input).type.tensor_type
    if random.integers(4) == 0:
        tensor.elem_type = _pick(random, (1, 2, 3, 6, 7, 9, 11, 13))
        return
    sizes = [dim.dim_value for dim in tensor.shape.dim]
    _change_list(sizes, random)
    del tensor.shape.dim[:]
    for size in sizes:
        tensor.shape.dim.add(dim_value=size)


def _change_initializer(model, random):
    if not model.graph.initializer:
        return
    tensor = _pick(random, model.graph.initializer)
    array = onnx.numpy_helper.to_array(tensor)
    values = array.ravel().tolist()
    _change_list(values, random, ODD_FLOATS if array.dtype.kind == "f" else ODD_INTEGERS)
    changed = np.array(values).astype(array.dtype)
    if changed.size == array.size:
        changed = changed.reshape(array.shape)
    tensor.CopyFrom(onnx.numpy_helper.from_array(changed, tensor.name))


def _change_opset(model, random):
    model.opset_import[0].version = random.integers(7, 30)


_CHANGES = (
    *[_change_attribute, _change_input, _change_initializer] * 3,
    _change_wiring,
    _change_opset,
)
