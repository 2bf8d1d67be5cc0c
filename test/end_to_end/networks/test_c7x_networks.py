"""Whole networks in the emulator, with the benchmark's own tools."""

import subprocess
import sys

import pytest

from build_tree import ROOT
from c7x_models import MMALIB

pytestmark = pytest.mark.slow
NETWORKS = [
    "resnet18",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "shufflenet_v2_x1_0",
    "googlenet",
    "squeezenet1_0",
    "mobilenet_v2_same",
    "minilm",
]


def run_module(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_whole_networks_are_offloaded_in_vectors_and_accurate(tmp_path):
    pytest.importorskip("torchvision")
    assert "squeezenet1_0" in run_module("bench.c7x", "--cache", tmp_path, *NETWORKS)


def test_pretrained_resnet18_picks_the_cpus_class():
    pytest.importorskip("timm")
    options = ("--target", MMALIB, "--against", "c_static", "--required", 0.95, "--crops", 100)
    assert "resnet18" in run_module("bench.agreement", "timm/resnet18.a1_in1k", *options)
