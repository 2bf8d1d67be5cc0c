"""Builds the libFuzzer targets of fuzzers/, under AddressSanitizer and UBSan, and runs them.

Each asserts properties that hold for any input. By default a run is short and seeded; the slow
tests give each target ten minutes.
"""

import re
import struct
import subprocess

import numpy as np
import pytest

import wire as w
from build_tree import ROOT, cmake_setting
from services import Do, build_probe, check, order

SEND, STAGE, BEHAVIOUR, RECOVER, END_SESSION = range(5)
FLAGS = ("-O1", "-gline-tables-only", "-fno-sanitize-recover=all", "-fno-sanitize=function")
# These make a module of a few kilobytes, in which most mutations hit something that matters.
SMALL = (
    "-Os",
    "-s",
    "-nostartfiles",
    "-Wl,-z,max-page-size=16,-z,common-page-size=16",
    "-Wl,-z,noseparate-code,-z,norelro",
    "-fno-asynchronous-unwind-tables",
    "-DWEIGHTS=1",
)


def step(kind, content=b""):
    return struct.pack("<BH", kind, len(content)) + content


def message(kind, body=b"", how=SEND):
    return step(how, w.HEADER.pack(kind, 1, 0, 0) + body)


def sessions(module):
    weights = w.weights_file("odd", np.zeros((2, 3), np.float32), (2, 3), 42)
    tensor, one = w.descriptor(w.STAGING + 512, order(Do.ECHO)), struct.pack("<I", 1)
    load = step(STAGE, module) + message(w.DYN_LOAD, struct.pack("<4I", len(module), 0, 0, 0))
    model = step(STAGE, weights) + message(w.MODEL_LOAD, struct.pack("<4I", len(weights), 1, 0, 0))
    infer = struct.pack("<4I", 1, 0, 2, 2) + tensor * 2
    large = struct.pack("<4IQII", 1, 1, 3, 1 << 16, w.STAGING, 240, 0)
    yield message(w.PING) + message(w.GET_STATUS) + model + message(w.MODEL_UNLOAD, one)
    yield (
        load
        + message(w.INFER, infer)
        + message(w.INFER, infer, RECOVER)
        + message(w.DYN_UNLOAD, one)
    )
    many = step(BEHAVIOUR, bytes([0, 9, 2, 32, 3, 1]))
    yield (
        load
        + model
        + many
        + step(STAGE, tensor * 3)
        + message(w.INFER_LARGE, large)
        + step(END_SESSION)
    )


def prepare(folder):
    """Writes each target, and a folder of seeds beside it."""
    compiler, include = cmake_setting("CMAKE_CXX_COMPILER"), f"-I{ROOT / 'device'}"
    core = [
        path for part in ("loader", "service") for path in (ROOT / "device" / part).glob("*.cpp")
    ]
    flags = ["-std=c++14", "-fsanitize=fuzzer,address,undefined", *FLAGS, include]
    flags.append(f"-I{ROOT / 'include'}")
    check(compiler, *flags, "-c", *core, cwd=folder)
    modules = [
        build_probe(folder / "seed", architecture, *SMALL, *options).read_bytes()
        for architecture, *options in [
            ("x86_64",),
            ("x86_64", "-Wl,--hash-style=sysv,-z,pack-relative-relocs"),
            ("aarch64",),
        ]
    ]
    for name, seeds in (("loader", modules), ("messages", sessions(modules[0]))):
        source = ROOT / f"test/device/fuzzers/{name}.cpp"
        check(compiler, *flags, source, *folder.glob("*.o"), "-o", folder / name)
        (folder / f"{name}-corpus").mkdir()
        for index, seed in enumerate(seeds):
            (folder / f"{name}-corpus/{index}").write_bytes(seed)
    return folder


@pytest.fixture(scope="module")
def fuzzers(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("fuzzers"))


def fuzz(folder, name, *options):
    command = [folder / name, f"{name}-corpus", "-max_len=16384", "-timeout=60", *options]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[-6000:]
    # Seeds that were refused at once would leave nearly all of the code untried.
    assert int(re.search(r"DONE +cov: (\d+)", result.stderr)[1]) > 200


@pytest.mark.parametrize(("name", "runs"), [("loader", 40_000), ("messages", 10_000)])
def test_properties_hold_for_seeded_mutations(fuzzers, name, runs):
    fuzz(fuzzers, name, "-seed=1", f"-runs={runs}")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["loader", "messages"])
def test_ten_minutes_of_fuzzing(fuzzers, name):
    fuzz(fuzzers, name, "-max_total_time=600")
