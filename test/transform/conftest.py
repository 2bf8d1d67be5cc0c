import onnx
import pytest

from graphs import Graph


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    g = Graph()
    x = g.input("x", (1, 3, 8, 8))
    for name, inputs in (("first", 3), ("second", 8), ("third", 8)):
        x = g.Conv(x, g.weights(8, inputs, 3, 3), g.weights(8), pads=[1] * 4, name=name)
        x = g.Relu(x, name=f"{name}.relu")
    file = tmp_path_factory.mktemp("small") / "model.onnx"
    onnx.save(g.model(x), file)
    return file
