"""No reader trusts an output folder: damage is a LoadError that names what is wrong."""

import contextlib
import copy
import json
import re
import shutil

import numpy as np
import pytest

import ferrule
from ferrule.explain.report import render
from ferrule.explain.why import Explainer
from ferrule.runtime.standalone import StandaloneMachine, open_machine
from graphs import Graph
from running import compile_for

ABSENT = object()
OF_OTHER_TYPES = (None, True, -1, 0.5, float("nan"), "text", [None], {"a": None}, ABSENT)


def model():
    """It has a dimension, a quantised input and output, two states, and weights."""
    g = Graph()
    x, total, last = g.input("x", ("n", 4)), g.input("total", (1, 4)), g.input("last", (1, 4))
    y = g.qdq(g.MatMul(g.qdq(x, 0.1, 3), g.quantised_weights(4, 4, axis=1), name="dense"), 0.2)
    step = g.qdq(g.input("step", (1, 4)), 0.1)
    following = g.Add(total, step, outputs=["next"]), g.Neg(step, outputs=["kept"])
    return g.model(y, g.qdq(g.Mul(total, last), 0.5), *following)


def compile_model(cpu):
    state = {"total": "next", "last": "kept"}
    return compile_for(model(), cpu, shapes={"x": "1..3x4"}, state=state, integer_io=True)


@pytest.fixture(scope="module")
def original():
    return compile_model("generic")


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original.path, tmp_path / "out")


@contextlib.contextmanager
def edited(file, path, value):
    """`path` is a sequence of keys and indices."""
    text = file.read_text()
    parent = content = json.loads(text)
    for key in path[:-1]:
        parent = parent[key]
    if value is ABSENT:
        del parent[path[-1]]
    else:
        parent[path[-1]] = copy.deepcopy(value)
    file.write_text(json.dumps(content))
    yield
    file.write_text(text)


def refused_for(cause):
    return pytest.raises(ferrule.LoadError, match=f"manifest.json: .*{re.escape(cause)}")


def fields(value, path=()):
    """Each field once, with the first item of a list of records standing for the rest."""
    if path:
        yield path, value
    if isinstance(value, dict):
        for key, part in value.items():
            yield from fields(part, (*path, key))
    elif isinstance(value, list):
        is_record = len(set(map(type, value))) > 1
        for index, part in enumerate(value if is_record else value[:1]):
            yield from fields(part, (*path, index))


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (("outputs", 1, "dtype"), "uint8", "outputs[1].dtype is 'uint8'"),
        (("inputs", 0, "dtype"), "uint8", "inputs[0].dtype"),
        (("inputs", 0, "dtype"), "object", "inputs[0].dtype"),
        (("inputs", 1, "name"), "x", "inputs[1].name"),
        (("inputs", 1, "shape"), [4, 1], "inputs[1].shape"),
        (("inputs", 1), ABSENT, "number of inputs"),
        (("outputs", 1), ABSENT, "number of outputs"),
        (("inputs", 0, "scale"), 0.11, "inputs[0].scale"),
        (("inputs", 0, "scale"), 1e300, "inputs[0].scale"),
        (("inputs", 0, "zero_point"), 4, "inputs[0].zero_point"),
        (("outputs", 0, "scale"), ABSENT, "scale"),
        (("outputs", 0, "max_shape"), [9, 4], "outputs[0].shape[0]"),
        (("outputs", 0, "shape", 0), "k", "'k'"),
        (("dims", 0, "max"), 4, "dims"),
        (("dims", 0), ABSENT, "dims"),
        (("states", 1, "offset"), 0, "states[1].offset"),
        (("states", 0, "dtype"), "int32", "states[0].dtype"),
        (("states", 0, "name"), "last", "states[0].name"),
        (("states",), [], "state_bytes"),
        (("memory", "state_bytes"), 2**50, "state_bytes"),
        (("memory", "arena_bytes"), 7, "arena_bytes"),
        (("memory", "weights_bytes"), 64, "weights_bytes"),
        (("name",), "other", "name"),
        (("target",), "c_static -mcpu=z80", "target"),
        (("profile_layers",), True, "profile_layers"),
    ],
)
def test_a_manifest_that_does_not_describe_its_code(folder, path, value, cause):
    with edited(folder / "manifest.json", path, value), refused_for(cause):
        ferrule.VirtualMachine(folder)


def test_any_field_of_the_manifest_with_another_type(original, folder):
    for path, old in fields(original.manifest):
        for value in OF_OTHER_TYPES:
            is_number = isinstance(value, int | float) and value is not True and value == value
            may_be_valid = (
                value is ABSENT
                or type(value) is type(old)
                or (is_number and path[-1] == "scale")
                or (value is None and path[-1] == "stack_bytes")
            )
            refusal = contextlib.suppress if may_be_valid else pytest.raises
            with edited(folder / "manifest.json", path, value), refusal(ferrule.LoadError):
                ferrule.VirtualMachine(folder).close()


@pytest.mark.parametrize("name", ["history.json", "source_map.json"])
def test_why_and_report_refuse_or_cope_with_any_damaged_field(folder, name):
    artifact, refusals = ferrule.Artifact.load(folder), []
    for path, _ in fields(json.loads((folder / name).read_text())):
        for value in (None, -2, 10**9, "text", ABSENT):
            with edited(folder / name, path, value):
                try:
                    for full in (False, True):
                        Explainer(artifact).explain("layer:0", full=full)
                    render(artifact, measure=False)
                except ferrule.LoadError as error:
                    refusals.append((path, value))
                    assert name in str(error)  # noqa: PT017
        assert (path, None) in refusals
        assert (path, -2) in refusals or path == ("ops", 0, 0)


@pytest.mark.parametrize("name", ["manifest.json", "history.json", "source_map.json"])
@pytest.mark.parametrize("content", [b"", b"\xff\xfe{", b"[" * 100_000, b"1"])
def test_a_file_that_is_no_json_object(cli, folder, name, content):
    (folder / name).write_bytes(content)
    result = cli("why", folder, "dense")
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert name in result.err


@pytest.mark.parametrize("cpu", ["generic", "cortex-m7"])
def test_a_standalone_machine_checks_as_much(cpu, tmp_path):
    folder = shutil.copytree(compile_model(cpu).path, tmp_path / "out")
    for path, value in (
        (("outputs", 1, "dtype"), "int32"),
        (("name",), "other"),
        (("c_flags",), ["-O2"]),
    ):
        with edited(folder / "manifest.json", path, value), refused_for(path[-1]):
            StandaloneMachine(folder)
    weights = np.fromfile(folder / "weights.bin", np.uint8)
    weights[70] ^= 1
    weights.tofile(folder / "weights.bin")
    with pytest.raises(ferrule.LoadError, match=r"weights\.bin: .*damaged"):
        open_machine(ferrule.Artifact.load(folder))
    (folder / "weights.bin").unlink()
    with pytest.raises(ferrule.LoadError, match=r"weights\.bin: is missing"):
        StandaloneMachine(folder)
