"""The comparison that `ferrule check` and most other tests rest on."""

import numpy as np
import pytest

from ferrule.check.qdq import output_units, without_rounding
from ferrule.check.tolerances import compare_float, compare_quantised
from graphs import Graph
from running import onnx_runtime


@pytest.mark.parametrize(
    ("actual", "expected", "passes"),
    [
        ([100, 0.09], [100, 0], True),
        ([100, 0.11], [100, 0], False),
        ([1e-9, 2e-9], [1e-9, 1e-9], False),
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1], True),
        ([np.nan, 1], [1, 1], False),
        ([1, 1], [np.nan, 1], False),
        ([-np.inf, 1], [np.inf, 1], False),
        ([np.inf, 2], [np.inf, 1], False),
        ([0, 0], [0, 0], True),
        ([0, 1], [0, 0], False),
        ([[1, 2]], [1, 2], False),
        ([], [], True),
    ],
)
def test_floats(actual, expected, passes):
    assert compare_float([np.float32(actual)], [np.float32(expected)]).passed == passes


def test_integers_must_be_equal_and_types_the_same():
    large = np.int64([2**62])
    assert compare_float([large], [large]).passed
    assert not compare_float([large + 1], [large]).passed
    assert not compare_float([np.int32([1])], [np.int64([1])]).passed


@pytest.mark.parametrize(
    ("distance", "unit", "passes"),
    [(1.19, None, True), (1.21, None, False), (1.5, 0.5, True), (1.5, 0.25, False)],
)
def test_a_quantised_output_is_measured_from_the_float_model(distance, unit, passes):
    ones = np.ones(4, np.float32)
    assert compare_quantised([ones * distance], [ones], [ones * 0], unit).passed == passes


def test_the_stand_in_for_the_float_model_saturates_but_does_not_round():
    g = Graph()
    model = g.model(g.qdq(g.input("x", (4,)), 0.5, 2, np.uint8))
    x = np.float32([-5, 0.3, 7.1, 1000])
    np.testing.assert_array_equal(onnx_runtime(model, [x])[0], np.float32([-1, 0.5, 7, 126.5]))
    unrounded = onnx_runtime(without_rounding(model), [x])[0]
    np.testing.assert_array_equal(unrounded, np.float32([-1, 0.3, 7.1, 126.5]))
    assert output_units(model) == [0.5]
