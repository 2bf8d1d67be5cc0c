"""Calibration from a folder of images, and of a model that keeps state."""

import numpy as np
import onnx
import pytest
from PIL import Image

import ferrule
from ferrule.quantization.calibration import InputSpec, samples_by_item
from ferrule.quantization.preprocessing import Preprocessing
from graphs import Graph
from quantised_models import distance, noise
from running import compile_for, onnx_runtime, run

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 16, 16, 3), np.uint8)


@pytest.fixture
def photos(tmp_path):
    for index, pixels in enumerate(PIXELS):
        (folder := tmp_path / "photos" / f"class{index // 4}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    return tmp_path / "photos"


def read(folder, shape, **options):
    spec = InputSpec("x", np.dtype("float32"), shape)
    items = samples_by_item(folder, [spec], Preprocessing(**options))
    return np.concatenate([x for item in items for (x,) in item])


def test_images_calibrate_for_what_compile_makes_of_them(cli, save, photos):
    g = Graph()
    model = g.model(g.Conv(g.input("x", (1, 3, 16, 16)), g.weights(4, 3, 3, 3)))
    options = {"input_type": "uint8", "input_layout": "nhwc", "mean": [120, 110, 100], "std": 60}
    flags = [
        "--input-type",
        "uint8",
        "--input-layout",
        "nhwc",
        "--mean",
        "120,110,100",
        "--std",
        "60",
    ]
    file = save("m.onnx", model)
    outcome = cli("quantize", file, "--calibration", photos, *flags)
    assert (outcome.status, outcome.err) == (0, "")
    result = onnx.load(file.with_name("m_int8.onnx"))
    assert result == ferrule.quantize(model, PIXELS, **options)
    actual, expected = (run(m, [PIXELS[:1]], **options)[0] for m in (result, model))
    assert distance(actual, expected) < 0.02


def test_images_take_the_inputs_layout_and_size(photos, caplog):
    np.testing.assert_array_equal(read(photos, (None, None, None, 3)), PIXELS)
    assert "give --mean and --std" in caplog.text
    expected = (PIXELS.transpose(0, 3, 1, 2) / 255 - 0.5) / 0.25
    np.testing.assert_allclose(
        read(photos, (4, 3, 16, 16), mean=[0.5], std=[0.25]), expected, atol=1e-5
    )
    np.testing.assert_array_equal(read(photos, (1, 16, 8, 3)), PIXELS[:, :, 4:12])
    assert read(photos, (1, 1, 5, 5)).shape == (8, 1, 5, 5)


def test_links_to_folders_are_followed_once(photos, tmp_path):
    (subset := tmp_path / "subset").mkdir()
    (subset / "one").symlink_to(photos / "class1")
    (subset / "loop").symlink_to(subset)
    np.testing.assert_array_equal(read(subset, (1, 16, 16, 3)), PIXELS[4:])


def test_deep_pixels_are_scaled_if_they_have_a_range(tmp_path):
    grey = PIXELS[0, :, :, 0]
    for name in ("deep.png", "deep.pgm"):
        Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / name)
        np.testing.assert_array_equal(read(tmp_path / name, (1, 1, 16, 16))[0, 0], grey)
    for dtype in (np.float32, np.int32):
        Image.fromarray(grey.astype(dtype)).save(tmp_path / "open.tif")
        with pytest.raises(ferrule.Error, match=r"open\.tif: .* no fixed range"):
            read(tmp_path / "open.tif", (1, 1, 16, 16))


def test_an_array_of_pixels_gets_the_options_that_it_needs():
    with pytest.raises(ferrule.Error, match="give --input-type uint8"):
        read(PIXELS, (1, 3, 16, 16))
    with pytest.raises(ferrule.Error, match="give --input-layout nhwc"):
        read(PIXELS, (1, 3, 16, 16), input_type="uint8")


def test_what_cannot_be_an_image_is_named(photos):
    with pytest.raises(ferrule.Error, match=r"it takes 'x' \(1x10\)"):
        read(photos, (1, 10))
    (photos / "broken.jpg").write_text("no picture")
    with pytest.raises(ferrule.Error, match=r"broken\.jpg: cannot be read as an image"):
        read(photos, (1, 3, 16, 16))


def accumulator():
    """Its state grows to ten times what one step from zero gives."""
    g = Graph()
    step = g.Abs(g.MatMul(g.input("x", (1, 8)), g.weights(8, 8)))
    state = g.Add(g.Mul(g.input("h", (1, 8)), 0.9), step, outputs=["next"])
    return g.model(g.MatMul(state, g.weights(8, 4), outputs=["y"]), state)


@pytest.mark.parametrize("bound", [None, 0.005])
def test_a_stream_is_calibrated_and_judged_with_its_state(bound):
    model, frames = accumulator(), noise(60, 1, 8, seed=1)
    result = ferrule.quantize(model, noise(400, 1, 8), state={"h": "next"}, max_loss=bound)
    state, expected = np.zeros((1, 8), np.float32), []
    for frame in frames:
        y, state = onnx_runtime(model, [frame, state])
        expected.append(y)
    with ferrule.VirtualMachine(compile_for(result, state={"h": "next"}).path) as machine:
        actual = [machine.run([frame])[0] for frame in frames]
    assert distance(actual, expected) < (bound or 0.04)


def test_samples_with_no_state_point_to_the_option():
    with pytest.raises(ferrule.Error, match="--state IN=OUT"):
        ferrule.quantize(accumulator(), noise(8, 1, 8))


def test_a_buffer_is_a_modules_state():
    torch = pytest.importorskip("torch")

    class Accumulator(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = torch.nn.Linear(8, 8), torch.nn.Linear(8, 4)
            self.register_buffer("h", torch.zeros(1, 8))

        def forward(self, x):
            self.h.copy_(self.h * 0.9 + self.first(x).abs())
            return self.last(self.h * 2)

    torch.manual_seed(0)
    net, frames = Accumulator().requires_grad_(False), noise(40, 1, 8, seed=1)
    result = ferrule.quantize(net, noise(100, 8))
    assert not net.h.any()
    with ferrule.VirtualMachine(compile_for(result).path) as machine:
        actual = [machine.run([frame])[0] for frame in frames]
    assert distance(actual, [net(torch.from_numpy(x)).numpy() for x in frames]) < 0.04


def test_pixels_for_an_integer_input(photos):
    spec = InputSpec("x", np.dtype("int8"), (1, 16, 16, 3))
    samples = [x for item in samples_by_item(photos, [spec], Preprocessing()) for (x,) in item]
    np.testing.assert_array_equal(np.concatenate(samples), PIXELS.astype(int) - 128)
    with pytest.raises(ferrule.Error, match="only a float input can be preprocessed"):
        list(samples_by_item(photos, [spec], Preprocessing(mean=[1.0])))


def test_a_mean_for_each_channel_of_a_model_that_takes_them_last():
    spec, preprocessing = (
        InputSpec("x", np.dtype("float32"), (1, 16, 16, 3)),
        Preprocessing(mean=[1, 2, 3]),
    )
    (item,) = samples_by_item(PIXELS.astype(np.float32), [spec], preprocessing)
    np.testing.assert_array_equal(np.concatenate(item)[:, 0], PIXELS - np.float32([1, 2, 3]))


def test_a_constant_that_is_no_number():
    with pytest.raises(ferrule.Error, match="'16k' is not a number"):
        ferrule.quantize(accumulator(), noise(8, 1, 8), constants="h=16k")
