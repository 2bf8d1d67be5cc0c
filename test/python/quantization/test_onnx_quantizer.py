"""`ferrule.quantize` on ONNX models, and the forms that calibration data takes."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from ferrule.check.frameworks import onnx_runtime
from ferrule.errors import Error, InputError
from ferrule.quantization import quantize
from ferrule.quantization.calibration import InputSpec, samples

RNG = np.random.default_rng(0)
DATA = RNG.standard_normal((6, 3, 8, 8)).astype(np.float32)
WEIGHTS = {"w": (8, 3, 3, 3), "gamma": 8, "beta": 8, "mean": 8, "var": 8, "fc": (5, 8), "b": 5}


def small_cnn(tail="y = Identity(scores)"):
    model = onnx.parser.parse_model(f"""
        <ir_version: 7, opset_import: ["" : 14]>
        net (float[1,3,8,8] x) => (float[1,N] y) {{
            ["stem.conv"] c = Conv(x, w)
            n = BatchNormalization(c, gamma, beta, mean, var)
            r = Relu(n)
            h = HardSwish(r)
            p = GlobalAveragePool(h)
            f = Flatten(p)
            ["head.fc"] scores = Gemm<transB = 1>(f, fc, b)
            {tail}
        }}""")
    rng = np.random.default_rng(1)
    for name, shape in WEIGHTS.items():
        values = rng.uniform(0.5 if name == "var" else -1, 1, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


def operand_kinds(model, op_type):
    producers = {node.output[0]: node.op_type for node in model.graph.node}
    (node,) = [node for node in model.graph.node if node.op_type == op_type]
    return [producers.get(name) for name in node.input]


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(("dtype", "bound"), [("int8", 0.04), ("int16", 2e-4)])
def test_every_operator_gets_quantised_operands(dtype, bound, symmetric):
    model = small_cnn()
    result = quantize(model, DATA, dtype=dtype, symmetric_activations=symmetric)
    assert model == small_cnn()
    onnx.checker.check_model(result, full_check=True)
    for op_type in ("Conv", "HardSigmoid", "GlobalAveragePool", "Flatten", "Gemm"):
        assert set(operand_kinds(result, op_type)[:2]) == {"DequantizeLinear"}
    assert "BatchNormalization" not in {node.op_type for node in result.graph.node}
    assert operand_kinds(result, "Mul") == ["DequantizeLinear", "HardSigmoid"]
    if symmetric:
        assert operand_kinds(result, "Relu") == ["Conv"]
    actual, expected = (onnx_runtime(m)([DATA[:1]])[0] for m in (result, model))
    assert 0 < np.linalg.norm(actual - expected) < bound * np.linalg.norm(expected)


def test_an_override_or_a_top_k_keeps_a_layer_in_float():
    top_k = "k = Constant<value = int64[1] {2}>()  y, i = TopK(scores, k)"
    for result in (
        quantize(small_cnn(), DATA, overrides={"head": "float"}),
        quantize(small_cnn(top_k), DATA),
    ):
        assert operand_kinds(result, "Gemm")[1] is None
        assert operand_kinds(result, "Conv")[1] == "DequantizeLinear"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overrides": {"head.fx": "float"}}, "did you mean 'head.fc'"),
        ({"overrides": {"head": "half"}}, "must be one of int8, int16"),
        ({"overrides": {"head": "float"}, "require_integer": True}, "integers are required"),
        ({"max_loss": 0}, "must be a positive number"),
        ({"state": "h=y"}, "the model's inputs are x"),
        ({"state": "x"}, "NAME=VALUE"),
        ({"calibration": None}, "needs typical inputs"),
        ({"block_size": 64}, "--block-size. needs weights"),
        ({"weights": "int4", "max_loss": 0.1}, "--max-loss. does not go with weights"),
        ({"example_inputs": DATA}, "is for an nn.Module"),
        ({"dtype": "int4"}, "int4"),
        ({"calibration": DATA[:, :2]}, "has shape 1x3x8x8, but the samples have 6x2x8x8"),
        ({"calibration": DATA.astype(np.uint8)}, "takes float32, but the samples are uint8"),
        ({"calibration": DATA * np.nan}, "NaN"),
        ({"calibration": DATA[:0]}, "no samples"),
        ({"calibration": []}, "no samples"),
        ({"calibration": {"image": DATA}}, "no array for input 'x'"),
        ({"calibration": "absent.npy"}, "absent.npy"),
        ({"model": "absent.onnx"}, "absent.onnx"),
        ({"model": __file__}, "not a valid ONNX model"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(Error, match=message):
        quantize(**{"model": small_cnn(), "calibration": DATA, **options})


def test_every_form_of_calibration_data_gives_the_same_samples(tmp_path):
    np.save(tmp_path / "all.npy", DATA)
    np.savez(tmp_path / "all.npz", x=DATA)
    (tmp_path / "each").mkdir()
    for index, image in enumerate(DATA):
        np.save(tmp_path / "each" / f"{index}.npy", image)
    inputs = [InputSpec("x", np.dtype("float32"), (1, 3, 8, 8))]
    files = [tmp_path / name for name in ("all.npy", "all.npz", "each")]
    for data in [DATA, DATA[:, None], {"x": DATA}, ((x[None],) for x in DATA), list(DATA), *files]:
        np.testing.assert_array_equal([x for (x,) in samples(data, inputs)], DATA[:, None])


def test_batches_are_filled_and_inputs_must_agree_in_number():
    a, b = (InputSpec(name, np.dtype("float32"), (4, 3, 8, 8)) for name in "ab")
    batches = [x for (x,) in samples(DATA, [a])]
    np.testing.assert_array_equal(batches, [DATA[:4], DATA[[4, 5, 0, 1]]])
    with pytest.raises(InputError, match="2 for 'a', 1 for 'b'"):
        list(samples({"a": DATA, "b": DATA[:4]}, [a, b]))
