"""The emulator catches what a board would hide, and the caller learns which layer did it."""

import ctypes
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ferrule
from c7x_models import MMALIB, small_network
from ferrule import _native
from ferrule.c_build.library import build_library
from ferrule.c_build.toolchain import find_toolchain

MODEL, INPUTS = small_network()


@pytest.fixture(scope="module")
def artifact():
    return ferrule.compile(MODEL, f"{MMALIB} -l2-sram-size=65536 -profile-layers=1")


def damaged(artifact, folder, layer, edit):
    """A copy, in which `edit` has changed the text of a layer's function and of its call."""
    folder = shutil.copytree(artifact.path, folder / "damaged")
    name = next(x["function"] for x in artifact.manifest["layers"] if x["name"] == layer)
    text = (folder / "lib0.c").read_text()
    edited = re.sub(
        rf"int {name}\(.*?\n}}\n|FR_LAYER\(\"[^\"]*\", {name}\(.*?;",
        lambda match: edit(match[0]),
        text,
        flags=re.DOTALL,
    )
    assert edited != text
    (folder / "lib0.c").write_text(edited)
    manifest = {**artifact.manifest, "c_flags": ["-O0"]}
    build_library(folder, manifest, find_toolchain(_native.Target(MMALIB)))
    return folder


def without_wait(number):
    def edit(text):
        waits = list(re.finditer(r"FR_DMA_WAIT.*", text))
        return text[: waits[number].start()] + text[waits[number].end() :] if waits else text

    return edit


def write_to_l2(text):
    return text.replace("return FERRULE_OK;", "FR_FAST_MEMORY()[999] = 1; return FERRULE_OK;")


def shrink_buffers(text):
    pattern = r"(FR_FAST_BUFFER\([^,]*,[^,]*, )(\d+)"
    return re.sub(pattern, lambda match: match[1] + str(int(match[2]) // 2), text)


@pytest.mark.parametrize(
    ("layer", "edit", "cause"),
    [
        ("wide", without_wait(0), "a wait is missing: a second transfer"),
        ("wide", without_wait(-1), "a wait is missing: a transfer in flight overlaps the weights"),
        ("wide", shrink_buffers, "L2 overrun: no buffer of the layer holds"),
        ("add", write_to_l2, r"L2 overrun: byte \d+ was written"),
    ],
)
def test_damaged_code_is_caught_in_its_layer(artifact, tmp_path, layer, edit, cause):
    with (
        ferrule.VirtualMachine(damaged(artifact, tmp_path, layer, edit)) as vm,
        pytest.raises(ferrule.RunError, match=f"layer '{layer}' failed: .*{cause}"),
    ):
        vm.run(INPUTS)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"failing_call": 4}, "layer 'wide' failed: mmalib_conv2d_i8_sliced returned 1"),
        ({"pool_bytes": 256}, "layer 'depthwise' failed: .* -1: the DDR pool is exhausted"),
        ({"l2_bytes": 4096}, r"needs \d+ bytes of L2, and the firmware has 4096"),
    ],
)
def test_a_failure_reaches_the_caller_and_spoils_no_later_run(artifact, settings, message):
    with ferrule.VirtualMachine(artifact.path) as vm:
        expected = vm["main"](*INPUTS)
        vm.emulator.configure(**settings)
        with pytest.raises(ferrule.RunError, match=message):
            vm.run(INPUTS)
        vm.emulator.configure()
        np.testing.assert_array_equal(vm["main"](*INPUTS), expected)


def test_the_profile_is_labelled_as_host_time(artifact):
    code = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).TVMPrintLayerProfile()"
    command = [sys.executable, "-c", code, artifact.path / "lib0.out"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.search(r"\] wide +\d+ ticks of host time", text)
    assert "cycles" not in text
    with ferrule.VirtualMachine(artifact.path) as vm:
        assert all(vm.measure(INPUTS, 1).layer_ticks)


@pytest.fixture(scope="module")
def firmware(artifact, tmp_path_factory):
    library = tmp_path_factory.mktemp("firmware") / "firmware.so"
    source = Path(__file__).parent / "stand_ins" / "firmware.c"
    command = ["cc", "-shared", "-fPIC", f"-I{artifact.path}", source, "-o", library]
    subprocess.run(command, check=True)
    return ctypes.CDLL(str(library))


def aligned(values, dtype=np.int8, offset=0):
    data = np.asarray(values, dtype)
    room = np.zeros(data.nbytes + 256, np.uint8)
    start = -room.ctypes.data % 128 + offset
    result = room[start : start + data.nbytes].view(dtype)
    result[:] = data
    return result


def call(function, *arguments):
    return function(*(a.ctypes if isinstance(a, np.ndarray) else a for a in arguments))


def test_the_shift_rounds_to_nearest_with_ties_upward(firmware):
    x, y = aligned([3, -3, -1, 1]), aligned([0] * 4)
    operands = (x, aligned([1]), None, None, aligned([1]), y)
    assert call(firmware.mmalib_conv2d_i8, *operands, 1, 1, 4, 1, 1, 1, 1, 1, 0, 0, 0, 0) == 0
    assert y.tolist() == [2, -1, 0, 1]


@pytest.mark.parametrize(
    ("wrapper", "numbers", "offset", "scale", "status"),
    [
        ("conv2d_i8", (1, 8, 8, 1, 3, 3, 2, 2, 0, 0, 0, 0), 0, 1, 0),
        ("conv2d_i8", (1, 8, 8, 1, 3, 3, 2, 2, 0, 0, 0, 0), 32, 1, 8),
        ("conv2d_i8", (1, 8, 8, 1, 3, 3, 2, 2, 0, 0, 0, 0), 0, 128, 2),
        ("conv2d_i8", (1, 8, 8, 1, 2, 2, 2, 2, 0, 0, 0, 0), 0, 1, 4),
        ("conv2d_i8", (1, 8, 8, 1, 3, 3, 2, 1, 0, 0, 0, 0), 0, 1, 4),
        ("conv2d_i8_grouped_loop", (2, 8, 8, 2, 3, 3, 1, 1, 0, 0, 0, 0, 2), 0, 1, -1),
        ("depthwise_conv2d_i8", (2, 8, 8, 7, 7, 2, 2, 0, 0, 0, 0, 2), 0, 1, 4),
        ("depthwise_conv2d_i8", (2, 8, 8, 3, 3, 2, 2, 1, 1, 1, 1, 2), 0, 1, 0),
        ("depthwise_conv2d_i8", (2, 8, 8, 3, 3, 2, 2, 0, 1, 0, 1, 2), 0, 1, 4),
        ("depthwise_conv2d_i8", (2, 7, 8, 3, 3, 2, 2, 1, 1, 1, 1, 2), 0, 1, 4),
        ("depthwise_conv2d_i16", (2, 8, 8, 5, 5, 1, 1, 0, 0, 0, 0, 2), 0, 1, 4),
        ("matmul_bias_i8", (1, 48, 64), 0, 1, 4),
    ],
)
def test_the_mma_rejects_what_is_not_listed(firmware, wrapper, numbers, offset, scale, status):
    x, weights, bias, shift, y = (aligned([0] * 4096, offset=o) for o in (offset, 0, 0, 0, 0))
    operands = (x, weights, bias, aligned([scale] * 64, np.uint8), shift, y)
    assert call(firmware[f"mmalib_{wrapper}"], *operands, *numbers) == status


def test_a_transfer_lands_only_at_its_wait(firmware):
    source, target = aligned([1] * 70000), aligned([2] * 70000)
    assert call(firmware.tvm_dsp_dma_copy, 0, target, source, 256, 0) == 0
    assert not {1, 2} & set(target[:256].tolist())
    assert firmware.tvm_dsp_dma_wait(0, 0) == 0
    assert target[:257].tolist() == [1] * 256 + [2]
    for queue, start, size in ((1, 0, 256), (0, 64, 256), (0, 0, 65537)):
        assert call(firmware.tvm_dsp_dma_copy, queue, target[start:], source, size, 0) == -1
