"""An open dimension means every size at which the model is valid, and no other."""

import contextlib
import itertools
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import ferrule
from ferrule.check import frameworks
from ferrule.cli import main
from ferrule.errors import CompileError, InputError, RunError
from graphs import Graph
from running import assert_close, build_program, compile_for

LAST = 2**63 - 1


def texts(artifact):
    return [condition["text"] for condition in artifact.manifest.get("conditions", [])]


def hold_to_runtime(model, cases, **options):
    """Each case is inputs, or the shapes of floats. Gives the artifact, and each refusal."""
    artifact = compile_for(model, "generic", **options)
    reference, random = frameworks.onnx_runtime(model), np.random.default_rng(0)
    refusals = []
    with ferrule.VirtualMachine(artifact.path) as vm:
        for case in cases:
            inputs = [
                random.standard_normal(x, np.float32) if isinstance(x, tuple) else x for x in case
            ]
            try:
                expected = reference(inputs)
            except RunError:
                with pytest.raises(InputError) as refusal:
                    vm.run(inputs)
                refusals.append(str(refusal.value))
                continue
            for ours, theirs in zip(vm.run(inputs), expected, strict=True):
                assert_close(ours, theirs, name=f"at {[x.shape for x in inputs]}")
            refusals.append(None)
    assert None in refusals
    return artifact, refusals


def pyramid():
    g = Graph()
    x = g.input("x", (1, 2, "height"))
    coarse = g.Conv(x, g.weights(2, 2, 4), strides=[4])
    return g.model(g.Add(x, g.Resize(coarse, None, [1.0, 1.0, 4.0])))


def test_a_multiple_is_stated_and_checked():
    artifact, refusals = hold_to_runtime(pyramid(), [[(1, 2, n)] for n in (3, 4, 10, 64)])
    assert texts(artifact) == ["height must be at least 4", "height must be a multiple of 4"]
    assert refusals[::2] == [
        "height must be at least 4; it is 3",
        "height must be a multiple of 4; it is 10",
    ]
    assert " * - height must be a multiple of 4\n" in (artifact.path / "lib0.h").read_text()


def test_the_summary_and_c_callers_get_the_condition(tmp_path, capsys):
    onnx.save(pyramid(), tmp_path / "model.onnx")
    assert (
        main(
            [
                "compile",
                str(tmp_path / "model.onnx"),
                "-o",
                str(tmp_path / "out"),
                "--target",
                "c_static -mcpu=generic",
            ]
        )
        == 0
    )
    assert "height must be a multiple of 4" in capsys.readouterr().out
    (tmp_path / "main.c").write_text("""
        #include "out/lib0.h"
        #include <stdio.h>
        int main(void) {
          model_shapes shapes;
          printf("%s %d %d", model_unmet_condition(10), model_unmet_condition(12) == NULL,
                 model_run(NULL, 10, NULL, NULL, &shapes) == FERRULE_ERROR_SHAPE);
        }""")
    program = build_program(tmp_path, tmp_path / "main.c", tmp_path / "out/lib0.c")
    assert subprocess.check_output(program, text=True) == "height must be a multiple of 4 1 1"
    assert main(["check", str(tmp_path / "model.onnx")]) == 0


def test_equal_dimensions_and_sums():
    g = Graph()
    x, past = g.input("x", ("b", "n", 4)), g.input("past", (None, "past", 4))
    keys = g.Transpose(g.Concat(past, x, axis=1), perm=[0, 2, 1])
    model = g.model(g.Add(g.MatMul(x, keys), g.input("mask", ("total",))))
    cases = [(2, 2, 2, 3, 5), (1, 1, 3, 0, 3), (2, 2, 2, 3, 6), (2, 3, 2, 3, 5)]
    artifact, refusals = hold_to_runtime(
        model, [[(b, n, 4), (c, p, 4), (t,)] for b, c, n, p, t in cases]
    )
    assert [dim["name"] for dim in artifact.manifest["dims"]] == ["b", "n", "past", "total"]
    assert refusals[2].startswith("total must equal n + past; ")
    assert "total is 6" in refusals[2]
    assert refusals[3].startswith("dimension 'b' is 2 on axis 0 of input 'x', but 3")


def test_expand_broadcasts_an_open_size_that_is_one():
    g = Graph()
    x, state = g.input("x", ("n", 2)), g.input("state", ("rows", "columns"))
    model = g.model(g.Add(x, g.Expand(state, g.Shape(x))))
    cases = [[(3, 2), shape] for shape in ((1, 1), (3, 1), (3, 2), (2, 2))]
    assert hold_to_runtime(model, cases)[1][-1] == "rows must be 1 or n; n is 3, rows is 2"


def test_squeeze_with_no_axes_keeps_one_rank():
    g = Graph()
    x = g.Squeeze(g.input("x", ("batch", 1, "n")))
    artifact, _ = hold_to_runtime(g.model(x), [[(1, 1, 2)], [(1, 1, 7)]])
    assert texts(artifact) == ["n must be at least 2"]
    # This needs the batch, so the first choice is taken back.
    hold_to_runtime(g.model(g.Transpose(x, perm=[1, 0])), [[(1, 1, 3)], [(4, 1, 3)], [(4, 1, 1)]])


def test_limits_are_lowered_until_no_size_can_overflow():
    g = Graph()
    pixels = g.Reshape(g.input("x", ("batch", 2, "h", "w")), [0, 2, -1])
    scores = g.Softmax(g.MatMul(g.Transpose(pixels, perm=[0, 2, 1]), pixels))
    artifact, _ = hold_to_runtime(g.model(g.MatMul(pixels, scores)), [[(2, 2, 3, 5)]])
    assert [dim["max"] for dim in artifact.manifest["dims"]] == [64, 4096, 4096]


def test_frames_of_a_signal_that_is_padded_to_a_least_length():
    g = Graph()
    x = g.input("x", ("n",))
    n = g.Shape(x)
    padded = g.Max(n, [8])
    extra = g.Add(g.Max(g.Sub([8], n), [0]), g.Sub(g.Mul(g.Div(g.Add(padded, 7), 8), 8), padded))
    rows = g.Reshape(g.Pad(x, g.Concat([16], extra, axis=0)), [-1, 8])
    count = g.Max(g.Div(n, 8), [1])
    model = g.model(g.Concat(*(g.Slice(rows, [k], g.Add(count, k)) for k in range(3)), axis=1))
    artifact, _ = hold_to_runtime(model, [[(n,)] for n in (1, 7, 8, 9, 16, 2001)])
    assert not texts(artifact)
    assert not artifact.manifest["data_sizes"]


def test_pools_whose_padding_follows_from_open_sizes_run_on_kernels():
    g = Graph()
    x = g.input("x", (1, 3, "h", "w"))
    window = {"kernel_shape": [3, 2], "strides": [2, 2]}
    model = g.model(
        g.MaxPool(x, auto_pad="SAME_UPPER", **window),
        g.AveragePool(x, auto_pad="SAME_LOWER", **window),
    )
    artifact, _ = hold_to_runtime(model, [[(1, 3, h, w)] for h, w in ((1, 1), (4, 7), (5, 6))])
    assert "max_pool" in {layer["kernel"] for layer in artifact.manifest["layers"]}


def test_a_table_bounds_a_length():
    g = Graph()
    x = g.input("x", ("batch", "length", 3))
    rows = g.Slice(g.weights(12, 3), [0], g.Shape(x, start=1, end=2))
    artifact, _ = hold_to_runtime(g.model(g.Add(x, rows)), [[(2, n, 3)] for n in (1, 12, 13)])
    assert texts(artifact) == ["length must be at most 12"]


def test_a_product_of_dimensions_that_is_fixed():
    g = Graph()
    x = g.input("x", ("n", "c", "h", "w"))
    features = g.Conv(x, g.weights(2, 3, 1, 1))
    outputs = [g.Gemm(g.Flatten(features), g.weights(24, 5))]
    outputs += [g.Add(g.Reshape(features, [0, 2, -1]), g.weights(12))]
    outputs += [g.Reshape(features, [0, 8, 3])]
    sizes = [(3, 4), (12, 1), (2, 6), (3, 3), (13, 1)]
    artifact, _ = hold_to_runtime(g.model(*outputs), [[(2, 3, h, w)] for h, w in sizes])
    assert "h * w must equal 12" in texts(artifact)
    assert artifact.manifest["inputs"][0]["shape"] == ["n", 3, "h", "w"]


def test_a_range_that_the_user_gives_is_narrowed_or_refused():
    cases = [[(1, 2, n)] for n in range(2, 14)]
    artifact, _ = hold_to_runtime(pyramid(), cases, shapes={"height": range(2, 14)})
    assert artifact.manifest["dims"] == [{"name": "height", "min": 4, "max": 12}]
    with pytest.raises(CompileError, match="do not broadcast"):
        ferrule.compile(pyramid(), shapes="height=9..11")


def test_sizes_that_are_computed_in_floats():
    g = Graph()
    x = g.input("x", (1, 1, "n"))
    n = g.Cast(g.Shape(x, start=2), to=TensorProto.FLOAT)
    lengths = [g.Floor(g.Mul(n, 1.5)), g.Ceil(g.Div(n, 3.0)), g.Mul(n, 0.7)]
    lengths += [g.Add(g.Floor(g.Div(g.Sub(n, 4.0), 5.0)), 2.0), g.Max(g.Mul(n, 0.5), 3.0)]
    outputs = [g.Expand([1.0], g.Cast(length, to=TensorProto.INT64)) for length in lengths]
    outputs += [g.Range(0.0, g.Squeeze(n), 2.0)]
    hold_to_runtime(g.model(*outputs), [[(1, 1, n)] for n in (*range(1, 32), 1000, 99999)])


def test_formulas_that_change_with_no_bound():
    g = Graph()
    x = g.input("x", ("n",))
    n = g.Shape(x)
    outputs = [g.Slice(x, [0], [4]), g.Slice(x, [-3], [LAST]), g.Slice(x, g.Sub(n, [5]), [LAST])]
    outputs += [g.Pad(x, g.Concat([0], g.Mod(g.Neg(n), [4]), axis=0))]
    outputs += [g.Expand([1.0], g.Where(g.Less(n, [6]), n, [2]))]
    artifact, _ = hold_to_runtime(g.model(*outputs), [[(n,)] for n in (*range(1, 12), 70000)])
    assert texts(artifact) == []


def two_rates():
    g = Graph()
    x, is_fast = g.input("x", (1, 1, "n")), g.input("fast", (), bool)

    def one_frame(window):
        frames = g.Conv(x, g.weights(2, 1, window), strides=[window], name=f"frames{window}")
        return [g.Squeeze(frames, [2])]

    return g.model(g.branch(is_fast, lambda: one_frame(6), lambda: one_frame(4), name="rate"))


@pytest.mark.parametrize("after", ["import", None])
def test_each_side_of_a_branch_has_its_own_conditions(after):
    cases = [[(1, 1, n), np.array(fast)] for n in range(2, 14) for fast in (False, True)]
    artifact, refusals = hold_to_runtime(two_rates(), cases, reference_after=after)
    assert texts(artifact)[0] == "n must be from 4 to 11"
    assert "in the else branch of If 'rate', n must be at most 7; it is 9" in refusals


def test_a_side_that_is_never_valid_fails_only_when_taken():
    cases = [[(1, 1, 9), np.array(fast)] for fast in (False, True)]
    _, refusals = hold_to_runtime(two_rates(), cases, shapes="n=9")
    assert refusals[0].startswith("in the else branch of If 'rate', no run is valid: Squeeze")
    with pytest.raises(CompileError, match="Squeeze"):
        ferrule.compile(two_rates(), shapes="n=20")


def test_an_unsupported_operator_in_a_branch_is_refused():
    g = Graph()
    x = g.input("x", (2,))
    y = g.branch(g.input("c", (), bool), lambda: [g.Strange(x, domain="mine")], lambda: [x])
    with pytest.raises(CompileError, match="domain 'mine' is not supported"):
        ferrule.compile(g.model(y))


@pytest.mark.parametrize("rank", [2, 3])
def test_a_branch_on_a_size_keeps_the_side_whose_rank_suits(rank):
    g = Graph()
    x = g.input("x", (2, 3, "n"))
    is_one = g.Equal(g.Shape(x, start=2), [1])
    y = g.branch(is_one, lambda: [g.Squeeze(x, [2])], lambda: [x])
    model = g.model(g.Transpose(y, perm=list(range(rank))[::-1]))
    hold_to_runtime(model, [[(2, 3, n)] for n in (1, 2, 5)])


def test_a_branch_on_a_size_keeps_both_sides():
    g = Graph()
    x = g.input("x", (1, 1, "n"))
    is_long = g.Greater(g.Shape(x, start=2), [4])
    y = g.branch(is_long, lambda: [g.Conv(x, g.weights(1, 1, 5))], lambda: [g.Neg(x)])
    artifact, _ = hold_to_runtime(g.model(y), [[(1, 1, n)] for n in range(1, 9)])
    assert texts(artifact) == []


def resized(g, x):
    """`x`, which is `[1, 2, length]`, through one of the operators that change a length."""
    k, step = (int(n) for n in g.random.integers(2, 5, 2))
    steps = [
        lambda: g.Conv(x, g.weights(2, 2, k), strides=[step - 1]),
        lambda: g.Conv(x, g.weights(2, 2, 3), strides=[step], pads=[1, 1]),
        lambda: g.ConvTranspose(x, g.weights(2, 2, k), strides=[2]),
        lambda: g.Resize(x, None, [1.0, 1.0, float(step)]),
        lambda: g.Pad(x, [0, 0, k, 0, 0, 1]),
        lambda: g.Slice(x, [0], [k * 5], [2]),
        lambda: g.ReduceSum(g.Reshape(x, [1, 2, -1, step]), [3], keepdims=0),
        lambda: g.Concat(x, g.Gather(x, [k, -step], axis=2), axis=2),
        lambda: g.TopK(x, [k + step], outputs=2)[0],
    ]
    return steps[g.random.integers(len(steps))]()


@pytest.mark.parametrize("seed", range(24))
def test_random_models_are_valid_exactly_where_onnx_runtime_runs_them(seed):
    """Two chains, on one input or two, must end in the same length. Concat never broadcasts."""
    g = Graph(seed=seed)
    names = ["a", "b"][: 1 + seed % 2]
    starts = [g.input(name, (1, 2, f"{name}_length")) for name in names]
    ends = []
    for x in (starts[0], starts[-1]):
        for _ in range(g.random.integers(1, 4)):
            x = resized(g, x)
        ends.append(x)
    model = g.model(g.Concat(*ends, axis=1))
    sizes = itertools.product(range(1, 100 if len(names) == 1 else 26), repeat=len(names))
    cases = [[(1, 2, n) for n in case] for case in sizes]
    shapes = {f"{name}_length": "1..99" for name in names} if seed % 3 == 0 else None
    reference = frameworks.onnx_runtime(model)

    def runs(case):
        try:
            return bool(reference([np.zeros(shape, np.float32) for shape in case]))
        except RunError:
            return False

    if any(map(runs, cases)):
        hold_to_runtime(model, cases, shapes=shapes)
        return
    # No size was valid. That shows when the model is compiled, or else in every run.
    with contextlib.suppress(CompileError):
        vm = ferrule.VirtualMachine(compile_for(model, "generic", shapes=shapes).path)
        for case in cases:
            with pytest.raises(InputError):
                vm.run([np.zeros(shape, np.float32) for shape in case])
