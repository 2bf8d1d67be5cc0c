"""The rpmsg transport and `doctor`, against a fake sysfs tree, kernel and DSP."""

import json
import shutil
import struct
import subprocess

import numpy as np
import pytest

import ferrule
import service_models
import wire as w
from build_tree import built
from fake_board import HEAP, MACHINE, FakeDsp, as_c7x_module, make_tree
from ferrule.c7x import C7xVirtualMachine
from services import PROGRAMS, Do, Service, c7x_compute, check, order


@pytest.fixture(scope="module")
def fake_kernel(tmp_path_factory):
    library = tmp_path_factory.mktemp("kernel") / "fake_kernel.so"
    check("cc", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", PROGRAMS / "fake_kernel.c", "-o", library)
    return library


@pytest.fixture
def root(socket_path, monkeypatch):
    make_tree(socket_path.parent)
    monkeypatch.setenv("C7X_COMPUTE_ROOT", str(socket_path.parent.resolve()))
    return socket_path.parent.resolve()


@pytest.fixture
def module(host_probe, tmp_path):
    return as_c7x_module(host_probe, tmp_path / "lib0.out")


@pytest.fixture
def dsp(root, socket_path, host_probe, fake_kernel, monkeypatch):
    with Service(socket_path) as service:
        monkeypatch.setenv("LD_PRELOAD", str(fake_kernel))
        fake = FakeDsp(root, service, host_probe.read_bytes()[MACHINE])
        yield fake
        fake.close()
    assert fake.violations == []


def run(module, *arrays, options=()):
    folder = module.parent
    (folder / "x.bin").write_bytes(b"".join(array.tobytes() for array in arrays))
    shapes = ";".join(",".join(map(str, array.shape)) for array in arrays)
    dtypes = ";".join(array.dtype.name for array in arrays)
    files = ["-i", folder / "x.bin", "-o", folder / "y.bin"]
    result = c7x_compute("run", module, *files, "-s", shapes, "-d", dtypes, *options)
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("count", [0, 4, 9])
def test_a_run_avoids_the_firmwares_defects(dsp, root, module, count):
    arrays = [np.arange(3 + i, dtype=np.uint8) for i in range(count)]
    reply = run(module, order(Do.ECHO), *arrays)
    assert (reply["num_outputs"], reply["transport"]) == (count, f"rpmsg ({root}/dev/rpmsg12)")
    assert module.with_name("y.bin").read_bytes() == b"".join(map(bytes, arrays))
    assert dsp.requests == [w.DYN_LOAD, w.INFER_LARGE, w.DYN_UNLOAD]
    assert not (root / "sys/class/rpmsg/rpmsg12").exists()


def test_the_next_client_unloads_what_a_dead_one_left(dsp, module):
    command = [built("bin/c7x_compute"), "session-run", module]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        assert json.loads(client.stdout.readline())["status"] == "ready"
        assert b"busy with another client" in c7x_compute("ping").stderr
        client.kill()
    assert run(module, order(Do.COUNT))["status"] == "ok"
    assert dsp.requests == [w.DYN_LOAD, w.DYN_UNLOAD, w.DYN_LOAD, w.INFER_LARGE, w.DYN_UNLOAD]


def test_one_message_at_a_time_from_the_shell(dsp, module, tmp_path):
    order(Do.COUNT).tofile(tmp_path / "x.bin")
    (tmp_path / "weights.bin").write_bytes(w.weights_file(1))
    inputs = ["-i", tmp_path / "x.bin", "-d", "int64"]
    assert b"handle=1" in c7x_compute("load", module).stdout
    assert b"unload handle 1 first" in c7x_compute("model-load", tmp_path / "weights.bin").stderr
    assert b"no module has the handle 2" in c7x_compute("infer", 2, 0, *inputs).stderr
    assert b"int64 3" in c7x_compute("infer", 1, 0, *inputs).stdout
    assert c7x_compute("unload", 1).returncode == 0
    assert b"model_id=1" in c7x_compute("model-load", tmp_path / "weights.bin").stdout
    assert b"Jobs completed: 1" in c7x_compute("status").stdout


def patched(offset, layout, value):
    def tamper(reply):
        struct.pack_into(layout, reply, offset, value)
        return [reply]

    return tamper


def test_replies_are_not_trusted(dsp, module):
    for tamper, outputs, cause in [
        (patched(60, "<Q", w.END), 1, "does not fit"),
        (patched(60, "<Q", w.PRINTF - 4), 1, "does not fit"),
        (patched(68, "<Q", 4), 1, "belies its size"),
        (patched(28, "<I", 6), 5, "outside the result region"),
        (patched(36, "<Q", w.PRINTF - 80), 6, "outside the result region"),
        (lambda reply: [reply[:100]], 1, "damaged reply"),
    ]:
        dsp.tamper = tamper
        assert cause in run(module, order(Do.OUTPUTS, outputs))["error"]
    dsp.tamper = lambda reply: [w.HEADER.pack(0x1021, 0, 16, w.CALL), reply]
    assert run(module, order(Do.COUNT))["status"] == "ok", "a reply to someone else is skipped"


def test_a_dsp_that_does_not_answer(dsp, module):
    dsp.tamper = lambda reply: []
    reply = run(module, order(Do.COUNT), options=["--timeout", "0.05"])
    assert reply["stage"] == "infer"
    assert "timed out" in reply["error"]
    assert "restart it with remoteproc" in reply["error"]
    dsp.tamper = lambda reply: [reply]
    assert run(module, order(Do.COUNT))["status"] == "ok"


def test_doctor_on_a_healthy_board(dsp, module, host_probe):
    result = c7x_compute("doctor", module)
    assert result.returncode == 0
    subjects = {line[6:].partition(":")[0] for line in result.stdout.decode().splitlines()}
    assert subjects == {
        "transport",
        "firmware",
        "rpmsg",
        "DMA heap",
        "permissions",
        "service",
        "module",
    }
    result = c7x_compute("doctor", host_probe)
    assert result.returncode == 1
    assert b"fix: compile it with --target 'c_static -mcpu=c7x" in result.stdout
    assert b"where no known firmware looks" in c7x_compute("doctor", FAKE_PHYSICAL=1).stdout


BREAKAGES = {
    "echo start >": lambda root: (root / "sys/class/remoteproc/remoteproc3/state").write_text(
        "offline"
    ),
    "modprobe -a rpmsg_char": lambda root: shutil.rmtree(root / "sys/class/rpmsg/rpmsg_ctrl2"),
    "device tree overlay": lambda root: (root / HEAP).unlink(),
    "pass the device in": lambda root: (root / "dev/remoteproc3").unlink(),
    "enable the C7x in the device tree": lambda root: shutil.rmtree(root / "sys/class"),
}


@pytest.mark.parametrize("fix", BREAKAGES)
def test_a_broken_board_is_named_and_never_emulated(root, host_probe, fix):
    BREAKAGES[fix](root)
    result = c7x_compute("doctor", host_probe)
    assert result.returncode == 1
    assert fix in result.stdout.decode()
    assert b"but this board runs C7x" in result.stdout
    with pytest.raises(ferrule.LoadError, match="this board's DSP is not ready") as error:
        C7xVirtualMachine(host_probe)["main"](order(Do.COUNT))
    assert fix in str(error.value)


def test_doctor_checks_permissions(root):
    (root / "dev/rpmsg_ctrl2").chmod(0)
    # Root may open anything, unless it gives up that right.
    command = [built("bin/c7x_compute"), "doctor"]
    if root.stat().st_uid == 0:
        command = ["setpriv", "--bounding-set=-dac_override", *command]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "rpmsg_ctrl2: Permission denied\n      fix: run as root, or add a udev" in result.stdout


def test_a_heap_that_another_program_holds(root, fake_kernel):
    assert b"the DSP is busy" in c7x_compute("ping", LD_PRELOAD=fake_kernel).stderr


def test_a_socket_is_used_on_a_board_only_when_asked(root, host_service):
    assert (
        f"Transport: socket ({host_service.socket}, linux)" in c7x_compute("ping").stdout.decode()
    )


def test_trace_follows_the_buffer(root):
    trace = root / "sys/kernel/debug/remoteproc/remoteproc3/trace0"
    assert b"debugfs" in c7x_compute("trace").stderr
    trace.parent.mkdir(parents=True)
    trace.write_text("one\n")
    with subprocess.Popen([built("bin/c7x_compute"), "trace"], stdout=subprocess.PIPE) as tool:
        try:
            assert tool.stdout.readline() == b"one\n"
            with trace.open("a") as stream:
                stream.write("two\n")
            assert tool.stdout.readline() == b"two\n"
        finally:
            tool.kill()


def test_the_client_checks_the_weights_that_the_firmware_would_not(dsp, tmp_path):
    artifact = ferrule.compile(service_models.dense(), "c_static -mcpu=generic")
    x, module = np.ones((1, 16), np.float32), tmp_path / "lib0.out"
    assert run(as_c7x_module(artifact.path / "lib0.out", module), x)["status"] == "ok"
    dsp.requests.clear()
    reply = run(as_c7x_module(service_models.with_damaged_weights(artifact, 99, module), module), x)
    assert (reply["stage"], dsp.requests) == ("load", [])
    assert "its weights are damaged" in reply["error"]
