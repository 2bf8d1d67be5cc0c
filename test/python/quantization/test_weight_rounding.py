"""Rounding that looks at a layer's inputs, beside rounding to the nearest."""

import numpy as np
import pytest

from ferrule.quantization.network import Weights
from ferrule.quantization.weight_rounding import round_weights
from quantised_models import distance, noise

MATRIX, BIAS = noise(24, 64), noise(24, seed=1)


def error(rounded, rows):
    bias = BIAS if rounded.bias is None else rounded.bias
    results = rows @ (rounded.values * rounded.scales[:, None]).T + bias
    return distance(results, rows @ MATRIX.T + BIAS)


@pytest.mark.parametrize(
    "rows",
    [noise(1024, 6, seed=2) @ noise(6, 64, seed=3), noise(1024, 64, seed=2) + 5],
    ids=["correlated", "offset"],
)
def test_structure_in_the_inputs_lowers_the_error_on_others(rows):
    weights = Weights(MATRIX, 0, BIAS)
    nearest, fitted = (round_weights(weights, "int8", x) for x in (None, rows[:512]))
    assert error(fitted, rows[512:]) < 0.5 * error(nearest, rows[512:])


def test_white_noise_leaves_the_nearest_integers():
    weights = Weights(MATRIX, 0, BIAS)
    fitted = round_weights(weights, "int8", noise(1024, 64, seed=2))
    np.testing.assert_array_equal(fitted.values, round_weights(weights, "int8").values)
    assert fitted.bias is None


def test_small_weights_cannot_overflow_sixteen_bits():
    rows = noise(512, 6, seed=2) @ noise(6, 64, seed=3)
    rounded = round_weights(Weights(MATRIX, 0, BIAS), "int8", rows, keeps_small=True)
    for places in ([0, 1, 4, 5], [2, 3, 6, 7]):
        fours = rounded.values.reshape(24, -1, 8)[..., places].astype(int)
        assert max(fours.clip(min=0).sum(2).max(), -fours.clip(max=0).sum(2).min()) * 255 < 2**15
    assert error(rounded, rows) < 0.01
