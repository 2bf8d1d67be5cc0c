"""Random loop programs keep their results through random legal orders of the passes."""

import random

import numpy as np
import pytest

from ferrule import ir, transform
from ferrule.transform.names import step_name
from loop_programs import COLUMNS, ROWS, Program
from pass_definitions import definitions
from running import compile_for, run_artifact, target

CPU = "x86-64-v3"
QUICK_SEEDS, SLOW_SEEDS = range(8), range(8, 200)

PASSES = (
    "AnnotateEntryFunc",
    "BF16ComputeLegalize",
    "BF16StorageLegalize",
    "CommonSubexprElim",
    "ConvertSSA",
    "DecorateDeviceScope",
    "FP8ComputeLegalize",
    "FP8StorageLegalize",
    "FlattenTensor",
    "ForceNarrowIndexToInt32",
    "HoistIf",
    "LowerIntrin",
    "LowerTVMBuiltin",
    "LowerTensorLayouts",
    "LowerThreadAllreduce",
    "NarrowDataType",
    "PointerValueTypeRewrite",
    "RemoveNoOp",
    "RenormalizeSplitPattern",
    "SkipAssert",
    "SplitHostDevice",
    "StmtSimplify",
    "StorageRewrite",
    "TileDispatch",
    "UnrollLoop",
    "VectorizeLoop",
    "VerifyMemory",
)
ARGUMENTS = {
    "FP8ComputeLegalize": ["float16", "float32"],
    "NarrowDataType": [16, 32],
    "VectorizeLoop": [True, True, False],
}


def legal_order(rng):
    """Passes may repeat, and need not all run."""
    names = {step_name(name): name for name in PASSES}
    # The programs give no work to any other pass that these need.
    needs = {
        name: {names[need] for need in definitions()[step].needs if need in names}
        for step, name in names.items()
    }
    order = []
    for _ in range(rng.randint(15, 50)):
        order.append(rng.choice([name for name in PASSES if needs[name] <= set(order)]))
    return order


def make(name, rng):
    return getattr(transform, name)(*([rng.choice(ARGUMENTS[name])] if name in ARGUMENTS else []))


@pytest.mark.parametrize(
    "seed", [*QUICK_SEEDS, *(pytest.param(seed, marks=pytest.mark.slow) for seed in SLOW_SEEDS)]
)
def test_results_do_not_change(seed):
    program, rng = Program(seed), random.Random(seed)
    order = legal_order(rng)
    print(order)
    passes = [transform.BindTarget(target(CPU)), *(make(name, rng) for name in order)]
    after = transform.Sequential(passes)(ir.parse(program.text))
    artifact = compile_for(after, CPU, reference_after="import")
    numbers = np.random.default_rng(seed)
    for threads, reach in ((1, 9), (3, 1000), (2, 2**31)):
        x = numbers.integers(-reach, reach, (ROWS, COLUMNS), np.int32)
        f = numbers.standard_normal(ROWS * COLUMNS, np.float32)
        results = run_artifact(artifact, [x, f], threads)
        for actual, expected in zip(results, program.evaluate(x, f), strict=True):
            np.testing.assert_array_equal(actual, expected)
