"""A compile is found again only if all that went into it is the same."""

import numpy as np
import onnx
import pytest

import ferrule
from graphs import Graph
from running import target


def adder(seed):
    g = Graph(seed=seed)
    return g.model(g.Add(g.input("x", (2, 3)), g.weights(2, 3), outputs=["y"]))


@pytest.fixture
def is_compiled(tmp_path):
    """Compiles with the cache, checks the result, and says whether the compiler had to run."""

    def compile_and_run(model, **options):
        steps = []
        options |= {"cache": tmp_path / "cache", "progress": steps.append}
        artifact = ferrule.compile(model, target("generic"), **options)
        proto = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
        with ferrule.VirtualMachine(artifact.path) as vm:
            weights = onnx.numpy_helper.to_array(proto.graph.initializer[0])
            np.testing.assert_array_equal(vm["main"](np.zeros((2, 3), np.float32)), weights)
        return len(steps) > 1

    return compile_and_run


def test_the_key_is_the_content_and_the_options(is_compiled, tmp_path):
    assert is_compiled(adder(0))
    assert not is_compiled(adder(0))
    assert not is_compiled(adder(0), output_dir=tmp_path / "out")
    assert (tmp_path / "out" / "lib0.c").exists()
    assert is_compiled(adder(1))
    assert is_compiled(adder(0), name="other")


def test_external_data_is_content_too(is_compiled, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(adder(0), path, save_as_external_data=True, location="data", size_threshold=0)
    assert is_compiled(path)
    assert not is_compiled(path)
    (tmp_path / "data").write_bytes(np.arange(6, dtype=np.float32).tobytes())
    assert is_compiled(path)


@pytest.mark.parametrize("file", ["lib0.out", "weights.bin", "manifest.json"])
def test_a_damaged_entry_is_made_again(is_compiled, tmp_path, file):
    is_compiled(adder(0))
    (entry,) = (tmp_path / "cache").iterdir()
    content = bytearray((entry / file).read_bytes())
    (entry / file).write_bytes(content[: len(content) // 2])
    assert is_compiled(adder(0))
    assert list((tmp_path / "cache").iterdir()) == [entry]


def test_a_cache_that_cannot_be_used_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ferrule.FolderError, match="cannot write the cache"):
        ferrule.compile(adder(0), cache=tmp_path / "file")
    with pytest.raises(ferrule.CompileError, match="cannot take passes"):
        ferrule.compile(adder(0), cache=tmp_path, time_passes=True)
