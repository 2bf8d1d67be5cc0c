"""Faults to plant in a copy of an ONNX model. Each is a function from the model to the copy."""

import copy

import numpy as np
from onnx import helper, numpy_helper


def _node(model, name):
    return next(node for node in model.graph.node if node.name == name)


def _stored(model, tensor, part):
    """The initializer behind a tensor. For a quantised one, `part` is 0 or, for its scale, 1."""
    node = next((node for node in model.graph.node if tensor in node.output), None)
    name = node.input[part] if node else tensor
    return next(weight for weight in model.graph.initializer if weight.name == name)


def changed(name, change, operand=1, part=0):
    """Replaces a constant operand of the node `name`."""

    def plant(model):
        model = copy.deepcopy(model)
        stored = _stored(model, _node(model, name).input[operand], part)
        old = numpy_helper.to_array(stored)
        new = np.asarray(change(old.copy()), old.dtype)
        assert not np.array_equal(old, new)
        stored.CopyFrom(numpy_helper.from_array(new, stored.name))
        return model

    return plant


def scaled(name, factor, where=..., operand=1, part=0):
    def change(values):
        values[where] = values[where] * factor
        return values

    return changed(name, change, operand, part)


def zeroed(name, where=..., operand=1):
    return scaled(name, 0, where, operand)


def swapped(name, first, second, axis=0, operand=1):
    def change(values):
        order = np.arange(values.shape[axis])
        order[[first, second]] = second, first
        return values.take(order, axis)

    return changed(name, change, operand)


def flipped(name, axis=-1):
    return changed(name, lambda values: np.flip(values, axis))


def with_attribute(name, **attributes):
    def plant(model):
        model = copy.deepcopy(model)
        node = _node(model, name)
        kept = [old for old in node.attribute if old.name not in attributes]
        kept += [helper.make_attribute(*pair) for pair in attributes.items()]
        del node.attribute[:]
        node.attribute.extend(kept)
        return model

    return plant


def dropped(name):
    """The node passes its first operand on."""

    def plant(model):
        model = copy.deepcopy(model)
        node = _node(model, name)
        node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output, name))
        return model

    return plant
