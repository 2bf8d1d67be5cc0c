"""The onnx package's own node cases: each is either right or refused."""

import copy
import functools
import re
import warnings

import numpy as np
import onnx
import pytest

import ferrule
from mutation import mutate, survives_import
from running import onnx_runtime, run

pytestmark = pytest.mark.slow

LEAST_PASSING_SHARE = 0.7
# This case expects an average to count the overhang of ceil_mode, which is not padding.
JUDGED_BY_ONNX_RUNTIME = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
}
NEEDS_A_VALUE = re.compile("must be known at compile time")


@functools.cache
def node_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def with_parameters_fixed(case):
    """The model with its scalars and lists as constants, and the inputs that remain."""
    model, inputs = copy.deepcopy(case.model), []
    for declared, value in zip(model.graph.input, map(as_array, case.data_sets[0][0]), strict=True):
        if isinstance(value, np.ndarray) and value.ndim <= 1 and value.dtype.kind in "iuf":
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, declared.name))
        else:
            inputs.append(value)
    return model, inputs


def outcome(case, after):
    """One of "passed", "passed with fixed inputs" and "refused". Anything else raises."""
    inputs, expected = case.data_sets[0]
    if case.name in JUDGED_BY_ONNX_RUNTIME:
        expected = onnx_runtime(case.model, inputs)
    attempts = {
        "passed": (case.model, [as_array(value) for value in inputs]),
        "passed with fixed inputs": with_parameters_fixed(case),
    }
    for verdict, (model, values) in attempts.items():
        try:
            actual = run(model, values, "generic", reference_after=after)
        except ferrule.CompileError as error:
            if NEEDS_A_VALUE.search(str(error)):
                continue
            break
        for ours, theirs in zip(actual, map(as_array, expected), strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if theirs.dtype.kind == "f":
                np.testing.assert_allclose(ours, theirs, case.rtol, max(case.atol, 1e-6))
            else:
                np.testing.assert_array_equal(ours, theirs)
        return verdict
    return "refused"


@pytest.mark.parametrize("after", ["import", None], ids=["reference", "optimised"])
def test_no_case_gives_a_wrong_answer(after):
    verdicts, wrong = [], {}
    for case in node_cases():
        try:
            verdicts.append(outcome(case, after))
        except (AssertionError, ferrule.Error) as error:
            wrong[case.name] = str(error)
    print({verdict: verdicts.count(verdict) for verdict in set(verdicts)})
    assert not wrong
    assert 1 - verdicts.count("refused") / len(verdicts) >= LEAST_PASSING_SHARE


def test_no_damaged_case_crashes_the_importer():
    random = np.random.default_rng(0)
    models = [with_parameters_fixed(c)[0] for c in node_cases() if "expanded" not in c.name]
    outcomes = {survives_import(mutate(model, random)) for model in models for _ in range(4)}
    assert outcomes == {"accepted", "refused"}
