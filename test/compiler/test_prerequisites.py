"""Every pipeline runs a pass after those that its definition lists."""

import re
import subprocess

import pytest

from build_tree import built
from ferrule import _native
from pass_definitions import definitions

TARGETS = (
    "generic",
    "x86-64-v3 -packed-api=1 -skip-runtime-checks=1",
    "cortex-m7",
    "cortex-a53 -fast-memory-size=4096",
    "c7x",
    "c7x -mmalib=1",
    "c7x -mmalib=1 -l2-sram-size=0",
)


def out_of_order(steps):
    """A pass that runs twice is judged by its first run."""
    first = {}
    for number, step in enumerate(steps):
        first.setdefault(step.partition(".")[0], number)
    return [
        (name, other)
        for name, number in first.items()
        for other in (*definitions()[name].needs, *definitions()[name].follows)
        if first.get(other, len(steps) if other in definitions()[name].needs else -1) > number
    ]


def test_prerequisites_name_passes():
    for definition in definitions().values():
        assert {*definition.needs, *definition.follows} <= set(definitions()), definition.name


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("has_options", [False, True])
def test_an_optimising_pipeline_is_in_order(target, has_options):
    options = _native.PipelineOptions()
    if has_options:
        options.input_type, options.integer_io, options.expose_layers = "u8", True, True
    steps = _native.pipeline_steps(_native.Target(f"c_static -mcpu={target}"), options)
    assert out_of_order(steps) == []


def test_the_reference_lowering_is_in_order():
    command = [built("bin/ferrule-opt"), "--ferrule-reference", "--dump-pass-pipeline"]
    listed = subprocess.run(command, input="", capture_output=True, text=True).stderr
    words = re.findall(r"[\w-]+", re.sub(r"{.*?}", "", listed))
    steps = [word for word in words if word in definitions()]
    assert "bufferize" in steps
    assert out_of_order(steps) == []


def test_a_missing_or_late_pass_is_found():
    assert out_of_order(["lower-qdq"]) == [("lower-qdq", "match-qdq")]
    assert out_of_order(["hoist-if", "stmt-simplify"]) == [("hoist-if", "stmt-simplify")]
