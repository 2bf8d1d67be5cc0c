"""Whole torchvision architectures, with the benchmark's own tools."""

import subprocess
import sys

import numpy as np
import pytest

import ferrule
from build_tree import ROOT

torch = pytest.importorskip("torch")
pytest.importorskip("torchvision")

ALL_INTEGER = (
    "resnet18",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "shufflenet_v2_x1_0",
    "squeezenet1_1",
    "googlenet",
)


def run_module(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_sweep_passes_on_small_architectures(tmp_path):
    output = run_module("bench.sweep", "squeezenet1_1", "shufflenet_v2_x0_5", "--cache", tmp_path)
    assert "Of 2 architectures, 2 meet the contract in f32 and 2 in int8." in output


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("name", ALL_INTEGER)
def test_one_quantise_at_the_input_and_one_dequantise_at_the_output(name, dtype, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from bench import architectures

    net, images = architectures.build(name, 64), architectures.images(4, 64, seed=0)
    program = ferrule.quantize(net, images, dtype=dtype, symmetric_activations=True)
    artifact = ferrule.compile(program, require_integer=True)
    assert {layer["dtype"] for layer in artifact.manifest["layers"][1:-1]} == {f"i{dtype[3:]}"}
    converted = program.module()
    with ferrule.VirtualMachine(artifact.path) as vm, torch.no_grad():
        exact, theirs, ours = (
            np.stack([np.asarray(run(x[None])) for x in images])
            for run in (net, converted, vm["main"])
        )
    assert np.linalg.norm(ours - exact) <= 1.2 * np.linalg.norm(theirs - exact)


@pytest.mark.slow
def test_pretrained_resnets_pick_pytorchs_class():
    pytest.importorskip("timm")
    assert "timm/resnet50.a1_in1k" in run_module("bench.agreement")
