"""ferrule.compile and ferrule.VirtualMachine."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule
from graphs import Graph
from running import (
    assert_close,
    assert_matches,
    compile_for,
    onnx_runtime,
    random_inputs,
    run_artifact,
)


@pytest.fixture(scope="module")
def main(cnn_artifact):
    with ferrule.VirtualMachine(cnn_artifact.path) as vm:
        yield vm["main"]


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_any_layout_of_an_array_gives_the_same_result(cnn, cnn_artifact, main):
    (x,) = random_inputs(cnn_artifact)
    expected = main(x)
    assert_close(expected, onnx_runtime(cnn, [x])[0])
    channels_last = x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)
    for variant in (
        channels_last,
        np.repeat(x, 2, axis=3)[..., ::2],
        x[..., ::-1].copy()[..., ::-1],
        np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
        np.frombuffer(x.tobytes(), np.float32).reshape(x.shape),
        x.astype(">f4"),
        OnlyDLPack(x),
        OnlyDLPack(channels_last),
    ):
        np.testing.assert_array_equal(main(variant), expected)


def test_a_pytorch_tensor_is_an_input(cnn_artifact, main):
    torch = pytest.importorskip("torch")
    (x,) = random_inputs(cnn_artifact)
    tensor = torch.tensor(x, requires_grad=True).to(memory_format=torch.channels_last)
    np.testing.assert_array_equal(main(tensor), main(x))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], r"takes 1 input \('x'\), but got 0"),
        ([np.zeros((1, 3, 16, 16))], "'x' has dtype float64, but the model takes float32"),
        ([np.zeros((3, 16, 16), "f4")], "'x' has shape 3x16x16, .* compiled for 1x3x16x16"),
        ([[1.0, 2.0]], "'x' is a list"),
    ],
)
def test_wrong_inputs_are_named(main, inputs, message):
    with pytest.raises(ferrule.InputError, match=message):
        main(*inputs)


def test_outputs_outlive_later_runs_and_the_machine(cnn_artifact):
    with ferrule.VirtualMachine(cnn_artifact) as vm:
        main = vm["main"]
        first = main(*random_inputs(cnn_artifact, seed=1))
        kept = first.copy()
        assert not np.array_equal(main(*random_inputs(cnn_artifact, seed=2)), kept)
        with pytest.raises(ferrule.Error, match="no function 'forward'"):
            vm["forward"]
    np.testing.assert_array_equal(first, kept)
    assert first.flags.writeable
    with pytest.raises(ferrule.Error, match="closed"):
        main(*random_inputs(cnn_artifact))
    vm.close()


def test_python_threads_may_share_a_machine(cnn_artifact, main):
    inputs = [random_inputs(cnn_artifact, seed)[0] for seed in range(8)] * 50
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(main, inputs)), list(map(main, inputs)))


@pytest.mark.parametrize("threads", [0, -1, 1000, 1.5])
def test_the_thread_count_is_checked(cnn_artifact, threads):
    with pytest.raises(ferrule.Error, match="threads must be from 1 to"):
        ferrule.VirtualMachine(cnn_artifact.path, threads)


def test_one_cnn_serves_every_batch_and_height_within_its_bounds(open_cnn, cnn_artifact):
    artifact = compile_for(open_cnn, shapes="x=1..4x3x32..64x64")
    assert artifact.manifest["inputs"][0]["shape"] == ["batch", 3, "height", 64]

    def kernel_kinds(manifest):
        return [layer["kernel"].split("_")[0] for layer in manifest["layers"] if layer["macs"]]

    assert kernel_kinds(artifact.manifest) == kernel_kinds(cnn_artifact.manifest)
    random = np.random.default_rng(0)
    serial, parallel = (ferrule.VirtualMachine(artifact.path, n)["main"] for n in (1, 3))
    for height in range(32, 65):
        x = random.standard_normal((1 + height % 4, 3, height, 64), np.float32)
        assert_close(serial(x), onnx_runtime(open_cnn, [x])[0])
        np.testing.assert_array_equal(parallel(x), serial(x))
    for shape in ((5, 3, 32, 64), (0, 3, 32, 64), (1, 3, 31, 64), (1, 3, 65, 64)):
        with pytest.raises(ferrule.InputError, match=r"compiled for 1\.\.4x3x32\.\.64x64"):
            serial(np.zeros(shape, np.float32))


def test_inputs_must_agree_on_a_shared_dimension():
    g = Graph()
    a, b = g.input("a", ("n", 2)), g.input("b", ("n", 2))
    artifact = compile_for(
        g.model(g.Add(a, b), g.Sub(a, b)), shapes={"a": (range(1, 5), 2), "b": [(1, 4), 2]}
    )
    main = ferrule.VirtualMachine(artifact.path)["main"]
    ones = np.ones((3, 2), np.float32)
    result = main(ones, ones)
    assert isinstance(result, tuple)
    np.testing.assert_array_equal(result, [2 * ones, 0 * ones])
    with pytest.raises(ferrule.InputError, match="'n' is 3 on axis 0 of input 'a', but 2 on"):
        main(ones, ones[:2])


def test_a_folder_that_is_compiled_again_loads_the_new_code(tmp_path):
    machines = []
    for addend in (1.0, 2.0):
        g = Graph()
        ferrule.compile(g.model(g.Add(g.input("x", ()), addend)), output_dir=tmp_path / "out")
        machines.append(ferrule.VirtualMachine(tmp_path / "out"))
    assert [vm["main"](np.float32(10)) for vm in machines] == [11, 12]


def test_a_model_for_another_architecture_is_refused(tiny):
    artifact = ferrule.compile(tiny, "c_static -mcpu=cortex-m7")
    with pytest.raises(ferrule.LoadError, match="was compiled for 'c_static -mcpu=cortex-m7'"):
        ferrule.VirtualMachine(artifact.path)


def test_progress_names_the_steps_and_can_stop_a_compile(tiny, tmp_path):
    steps = []
    ferrule.compile(tiny, progress=steps.append)
    optimising = [step.removeprefix("Optimising: ") for step in steps if "Optimising" in step]
    assert ["import", *optimising] == ferrule.pipeline_steps()

    def interrupt(step):
        if step == "Writing C":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ferrule.compile(tiny, output_dir=tmp_path / "out", progress=interrupt)
    assert list(tmp_path.iterdir()) == []


def test_the_reference_lowering_gives_other_code_and_the_same_result(cnn, cnn_artifact):
    plain = assert_matches(cnn, reference_after="import")
    assert len(plain.manifest["layers"]) > len(cnn_artifact.manifest["layers"])


def test_compiles_may_run_on_several_threads(tiny):
    with ThreadPoolExecutor(3) as pool:
        artifacts = list(pool.map(ferrule.compile, [tiny] * 3))
    assert len({(artifact.path / "lib0.out").read_bytes() for artifact in artifacts}) == 1


def test_integer_io_gives_the_scales_to_c_and_python(quantised_cnn):
    artifact = compile_for(quantised_cnn, integer_io=True, require_integer=True)
    (given,), (returned,) = artifact.manifest["inputs"], artifact.manifest["outputs"]
    assert (given["dtype"], given["zero_point"], returned["zero_point"]) == ("uint8", 128, 120)
    assert given["scale"] == returned["scale"] == float(np.float32(0.03))
    header = (artifact.path / "lib0.h").read_text()
    assert "#define MODEL_INPUT0_SCALE 2.99999993e-02f\n" in header
    assert "#define MODEL_OUTPUT0_ZERO_POINT (120)\n" in header

    (x,) = random_inputs(artifact)
    (expected,) = onnx_runtime(quantised_cnn, [(x.astype("f4") - 128) * np.float32(0.03)])
    (actual,) = run_artifact(artifact, [x])
    assert np.abs(actual - (expected / 0.03 + 120)).max() < 1.01


def test_a_hand_written_module_may_use_linalgs_named_operations(tmp_path):
    (tmp_path / "double.mlir").write_text("""
        func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
          %e = tensor.empty() : tensor<4xf32>
          %y = linalg.add ins(%x, %x : tensor<4xf32>, tensor<4xf32>)
                          outs(%e : tensor<4xf32>) -> tensor<4xf32>
          return %y : tensor<4xf32>
        }""")
    with ferrule.VirtualMachine(ferrule.compile(tmp_path / "double.mlir").path) as vm:
        assert vm["main"](np.float32([1, 2, 3, 4])).tolist() == [2, 4, 6, 8]


def test_inputs_and_outputs_go_by_name():
    g = Graph()
    model = g.model(g.Sub(g.input("self", (2,)), g.input("b:0", (2,)), outputs=["y"]))
    a, b = np.float32([5, 7]), np.float32([1, 2])
    with ferrule.VirtualMachine(compile_for(model, "generic").path) as vm:
        named = {"b:0": b, "self": a}
        results = [vm["main"](named), vm["main"](**named), vm["main"](a, **{"b:0": b})]
        for y in (*results, *vm.run(named), vm.run_named(a, b)["y"]):
            np.testing.assert_array_equal(y, [4, 5])
        for inputs, others, problem in [
            ((a,), {"c": b}, "no input 'c'; the inputs are: self, b:0"),
            ((a,), named, "'self' is given twice"),
            ((), {"self": a}, "'b:0' is missing"),
        ]:
            with pytest.raises(ferrule.InputError, match=problem):
                vm["main"](*inputs, **others)
