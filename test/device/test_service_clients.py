"""Compiled models through the Python and C++ clients."""

import copy
import gc
import os
import pickle
import signal
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule
import service_models
from build_tree import BUILD, ROOT, built
from ferrule.c7x import C7xVirtualMachine
from running import compile_for, random_inputs, require_tools, run_artifact
from services import PROGRAMS, Do, Service, c7x_compute, check, descendants, order

DIGITS = ROOT / "examples/digits"


def compile_wide(cpu):
    return ferrule.compile(
        service_models.wide(), f"c_static -mcpu={cpu}", shapes=service_models.WIDE_SHAPES
    )


@pytest.fixture(scope="module")
def wide():
    return compile_wide("generic")


@pytest.fixture(scope="module")
def digits_int8():
    return ferrule.compile(DIGITS / "digits_int8.onnx")


@pytest.fixture
def vm(host_probe):
    with C7xVirtualMachine(host_probe) as machine:
        yield machine


def assert_same_bits(artifact, reference):
    with C7xVirtualMachine(artifact.path / "lib0.out") as vm:
        for seed in range(3):
            inputs = random_inputs(reference, seed)
            (expected,) = run_artifact(reference, inputs)
            actual = vm["main"](*inputs)
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            assert actual.tobytes() == expected.tobytes()
            assert len(np.unique(expected)) > 1


@pytest.mark.parametrize(
    ("model", "target"),
    [("digits.onnx", "c_static"), ("digits_int8.onnx", "c_static -mcpu=c7x -mmalib=1")],
)
def test_the_host_service_gives_the_bits_of_a_run_in_process(model, target):
    artifact = ferrule.compile(DIGITS / model, target)
    assert_same_bits(artifact, artifact)


@pytest.mark.parametrize("service", ["qemu"], indirect=True)
def test_the_firmware_gives_the_same_bits_in_int8(service, digits_int8):
    require_tools("aarch64-linux-gnu-gcc")
    for cpu in ("cortex-a53", "cortex-a76"):
        artifact = ferrule.compile(DIGITS / "digits_int8.onnx", f"c_static -mcpu={cpu}")
        assert_same_bits(artifact, digits_int8)


def test_many_inputs_and_outputs_of_varying_length(wide):
    with C7xVirtualMachine(wide.path) as vm:
        placed = [vm.create_input(9) for _ in range(service_models.WIDE_INPUTS)]
        for size in (1.0, 0.0, 0.5):
            inputs = random_inputs(wide, size=size)
            expected = [x + np.float32(i) for i, x in enumerate(inputs)] + [np.tile(inputs[0], 2)]
            for buffer, x in zip(placed, inputs, strict=True):
                buffer[: len(x)] = x
            copies = vm["main"](*inputs)
            views = vm.run_nocopy(*(buffer[: len(inputs[0])] for buffer in placed))
            assert vm.last_bytes_copied == 0
            for copied, view, wanted in zip(copies, views, expected, strict=True):
                assert_array_equal(copied, wanted, strict=True)
                assert_array_equal(view, wanted, strict=True)


def test_an_output_whose_length_depends_on_the_data():
    with C7xVirtualMachine(ferrule.compile(service_models.data_dependent()).path) as vm:
        for threshold in (3, 12, -1):
            x = np.arange(12, dtype=np.float32) - threshold
            indices, mask = vm["main"](x)
            assert_array_equal(indices, np.array(np.nonzero(x > 0)), strict=True)
            assert_array_equal(mask, x > 0, strict=True)


def test_state_lasts_until_it_is_reset():
    artifact = ferrule.compile(service_models.running_total(), state={"total": "next"})
    with C7xVirtualMachine(artifact.path) as vm:
        x = vm.create_input(3)
        x[:] = 2
        assert [vm["main"](x)[0] for _ in range(3)] == [-2, -4, -6]
        vm.reset_state()
        assert vm["main"](x)[0] == -2


def test_wrong_inputs_are_explained_and_cost_nothing(digits_int8):
    (x,) = random_inputs(digits_int8)
    with C7xVirtualMachine(digits_int8.path) as vm:
        expected = vm["main"](x)
        for inputs, cause in [
            ((), "wrong number of inputs"),
            ((x.astype(np.float64),), "(?s)wrong element type.*given float64.*takes float32"),
            ((x[..., :3],), "a shape that the model was not compiled for"),
            (([1.0],), "input 0 is a list"),
            ((np.array(["text"]),), "the service takes numbers"),
            ((x.reshape((1,) * 6 + (-1,)),), "up to 6 dimensions"),
            ((x,) * 129, "at most 128 inputs"),
        ]:
            with pytest.raises(ferrule.InputError, match=cause):
                vm["main"](*inputs)
        for same in (x.astype(">f4"), np.asfortranarray(x)):
            assert_array_equal(vm["main"](same), expected)
        for shape, dtype in [(1 << 40, "f4"), ((-1,), "f4"), ((2,), "O"), ((1.5,), "f4")]:
            with pytest.raises(ferrule.InputError):
                vm.create_input(shape, dtype)


def test_it_connects_on_first_use_and_its_own_service_ends_with_it(host_probe):
    def children():
        return descendants(os.getpid())

    before = children()
    vm = C7xVirtualMachine(host_probe)
    assert (vm.is_loaded, vm.last_cycles, children()) == (False, 0, before)
    assert vm["any name"](order(Do.COUNT))[0] == 101
    assert (vm.is_loaded, vm.transport) == (True, "private (linux)")
    assert vm.last_cycles > 0
    assert children() != before
    vm.close()
    vm.close()
    assert (vm.is_loaded, children()) == (False, before)
    with pytest.raises(ferrule.Error, match="is closed"):
        vm["main"]()
    C7xVirtualMachine(host_probe)["main"]()
    gc.collect()
    assert children() == before


def test_what_cannot_be_loaded_is_named(tmp_path, host_probe, probe_for):
    (tmp_path / "empty").touch()
    for machine, cause in [
        (C7xVirtualMachine(tmp_path), "lib0.out: No such file"),
        (C7xVirtualMachine(tmp_path / "empty"), "is empty"),
        (C7xVirtualMachine(DIGITS / "digits.onnx"), "is not an ELF file"),
        (C7xVirtualMachine(probe_for(None, "-DMISSING")), "missing symbol 'missing_function'"),
        (C7xVirtualMachine(host_probe, "libabsent.so"), "cannot load the client library"),
        (C7xVirtualMachine(host_probe, "libm.so.6"), "is not the libc7x_arm_runtime.so"),
    ]:
        with pytest.raises(ferrule.LoadError, match=cause):
            machine["main"]()
        assert not machine.is_loaded


def test_zero_copy_calls_copy_nothing(vm):
    command, x = vm.create_input(2, np.int64), vm.create_input((4, 1 << 20), np.float32)
    command[:] = order(Do.ADDRESS)
    seen = vm.run_nocopy(command, x[1:])
    assert seen[1] - seen[0] == x[1:].ctypes.data - command.ctypes.data
    assert vm.last_bytes_copied == 0
    address = seen.ctypes.data
    assert vm.run_nocopy(command, np.ones(5, np.uint8), x).ctypes.data == address
    assert vm.last_bytes_copied == 5


USES = [
    lambda v: v[0],
    lambda v: v + 1,
    lambda v: np.ones(3) * v,
    lambda v: v.sum(),
    lambda v: v.tolist(),
    lambda v: v.copy(),
    lambda v: np.argmax(v),
    lambda v: np.concatenate([v, v]),
    lambda v: np.ones(3).__setitem__(slice(None), v[:]),
    list,
    str,
    pickle.dumps,
    copy.deepcopy,
]


def test_views_expire_and_copies_do_not(vm):
    x = vm.create_input(3, np.float32)
    x[:] = [1, 2, 3]
    x += 1
    view = vm.run_nocopy(order(Do.ECHO), x)
    for use in USES:
        use(view)
    with pytest.raises(ValueError, match="read-only"):
        view[0] = 0
    derived = [view, view[::-1], view.reshape(1, 3).T[:, 0], np.squeeze(view), view.view(np.int32)]
    kept = [view.copy(), view * 1, view[[0, 1, 2]], view.astype(float), np.sort(view)]
    kept.append(vm["main"](order(Do.ECHO), view))
    for expired in derived:
        for use in (*USES, vm["main"]):
            with pytest.raises(ferrule.ExpiredError, match="a later run"):
                use(expired)
    assert repr(view) == "<expired view of shape (3,)>"

    escaped = np.asarray(x)
    vm.close()
    with pytest.raises(ferrule.ExpiredError, match="closed"):
        x[0] = 1
    del x, view, derived, expired
    gc.collect()
    assert not escaped.any(), "it is still mapped, but no longer shared"
    assert_array_equal(kept, [[2, 3, 4]] * len(kept))


def test_crashes_timeouts_and_printing(service, probe, capsys):
    with C7xVirtualMachine(probe, timeout=0.05) as vm:
        assert vm.transport == f"socket ({service.socket}, {service.kind})"
        with pytest.raises(ferrule.RunTimeoutError, match="timed out after 50 ms"):
            vm["main"](order(Do.HANG))
        vm.timeout = 60
        with pytest.raises(ferrule.RunError, match=r"(?s)the module crashed.*last words"):
            vm["main"](order(Do.CRASH))
        assert vm["main"](order(Do.PRINT, 1)) == []
        assert capsys.readouterr().err == "line   0 0.25 8\n"
        with pytest.raises(ferrule.LoadError, match="is busy with another client"):
            C7xVirtualMachine(probe)["main"]()
    assert b"Modules loaded: 0" in c7x_compute("status").stdout


def test_a_signal_interrupts_a_run(host_probe):
    script = f"""
import signal, numpy as np
from ferrule.c7x import C7xVirtualMachine
signal.signal(signal.SIGALRM, signal.default_int_handler)
with C7xVirtualMachine({str(host_probe)!r}) as vm:
    vm["main"]()
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        vm["main"](np.array([{int(Do.HANG)}, 0]))
    except KeyboardInterrupt:
        print("interrupted")
"""
    assert check(sys.executable, "-c", script, timeout=60) == "interrupted\n"


def test_threads_take_turns_and_a_fork_disturbs_nothing(vm):
    wrong = []

    def work(value):
        x = np.full(1000, value)
        wrong.extend(i for i in range(50) if (vm["main"](order(Do.ECHO), x) != value).any())

    threads = [threading.Thread(target=work, args=(value,)) for value in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == []
    if (child := os.fork()) == 0:
        try:
            vm["main"]()
        except ferrule.RunError:
            vm.close()
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == 0
    assert vm["main"]()[0] == 301


def test_a_fork_in_the_middle_of_a_call(vm):
    vm["main"](order(Do.COUNT))
    vm.timeout = 0.5
    waiting = threading.Thread(
        target=pytest.raises, args=(ferrule.RunTimeoutError, vm["main"], order(Do.HANG))
    )
    waiting.start()
    while waiting.is_alive() and vm._lock.acquire(blocking=False):
        vm._lock.release()
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            vm["main"](order(Do.COUNT))
        except ferrule.RunError:
            vm.close()
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == 0
    waiting.join()


def test_damaged_code_is_refused_before_it_runs(host_service, tmp_path):
    folder = compile_for(service_models.running_total(), "generic", output_dir=tmp_path / "o").path
    whole = (folder / "lib0.out").read_bytes()
    for at in (700, 4096, len(whole) // 2, len(whole) - 9):
        (folder / "lib0.out").write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        with pytest.raises(ferrule.LoadError, match="its code or its weights are damaged"):
            ferrule.VirtualMachine(folder)
        with C7xVirtualMachine(folder) as vm, pytest.raises(ferrule.LoadError, match="its code"):
            vm["main"](*np.ones((2, 3), np.float32))


def test_damaged_weights_are_refused_as_the_module_loads(service, tmp_path):
    cpu = "cortex-a53" if service.kind == "qemu" else "generic"
    artifact = compile_for(service_models.dense(), cpu)
    whole = artifact.path / "lib0.out"
    # The magic number, the checksum, the fingerprint, and the first and the last weight.
    for offset in (0, 24, 32, 64, artifact.manifest["memory"]["weights_bytes"] - 1):
        damaged = service_models.with_damaged_weights(artifact, offset, tmp_path / "lib0.out")
        with C7xVirtualMachine(damaged) as vm, pytest.raises(ferrule.LoadError, match="weights"):
            vm["main"](*random_inputs(artifact))
    result = c7x_compute("load", damaged)
    assert result.returncode == 1
    assert b"the weights are truncated or damaged" in result.stderr
    assert b"DDR pool: 0 of" in c7x_compute("status").stdout
    with C7xVirtualMachine(whole) as vm:
        assert vm["main"](*random_inputs(artifact)).any()


def test_a_cpp_application(host_probe, wide, tmp_path):
    library = built("lib/libc7x_arm_runtime.so")
    includes = [f"-I{ROOT / 'device/client/include'}", f"-I{BUILD / 'device/imported'}"]
    flags = ["-std=c++14", "-Wall", "-Wextra", "-Werror", *includes, f"-Wl,-rpath,{library.parent}"]
    check("c++", *flags, PROGRAMS / "application.cpp", library, "-o", tmp_path / "application")
    assert (
        check(tmp_path / "application", host_probe, wide.path / "lib0.out") == "private (linux)\n"
    )


def test_a_c_program_for_tis_client(host_probe, tmp_path):
    library = built("lib/libc7x_arm_runtime.so")
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'device/client/include'}"]
    flags += [f"-Wl,-rpath,{library.parent}", f"-DECHO={Do.ECHO:d}", f"-DALLOCATE={Do.ALLOCATE:d}"]
    check("cc", *flags, PROGRAMS / "flags.c", library, "-o", tmp_path / "flags")
    assert check(tmp_path / "flags", host_probe) == f"kept 7, wanted {1 << 30}\n"


@pytest.mark.slow
def test_the_service_and_its_clients_run_as_aarch64_programs(tmp_path, socket_path, probe_for):
    require_tools("aarch64-linux-gnu-g++", "qemu-aarch64")
    toolchain = f"--toolchain={ROOT / 'device/cmake/aarch64-linux.cmake'}"
    prefix = tmp_path / "installed"
    for source, folder in ((ROOT / "device", "device"), (PROGRAMS, "application")):
        settings = ["-DCMAKE_BUILD_TYPE=None", f"-DCMAKE_PREFIX_PATH={prefix}"]
        check("cmake", "-GNinja", toolchain, "-S", source, "-B", tmp_path / folder, *settings)
        check("cmake", "--build", tmp_path / folder)
        check("cmake", "--install", tmp_path / folder, "--prefix", prefix)

    launcher = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
    # QEMU 7 refuses PR_SET_CHILD_SUBREAPER, which is 36, but inherits it.
    reaper = "import ctypes, os, sys; ctypes.CDLL(None).prctl(36, 1, 0, 0, 0); "
    reaper += "os.execvp(sys.argv[1], sys.argv[1:])"
    program = [sys.executable, "-c", reaper, *launcher, prefix / "bin/ferrule-service"]
    with Service(socket_path, program=program) as service:
        service.architecture = "aarch64"
        launcher += ["-E", f"C7X_COMPUTE_SOCKET={socket_path}"]
        modules = [probe_for(service), compile_wide("cortex-a53").path / "lib0.out"]
        assert "and loads" in check(*launcher, prefix / "bin/c7x_compute", "doctor", modules[1])
        assert "linux" in check(*launcher, tmp_path / "application/application", *modules)


def test_the_client_builds_for_aarch64_and_installs_alone(tmp_path, socket_path, probe_for):
    """Then the same application runs on it under qemu-aarch64, against the firmware."""
    require_tools("aarch64-linux-gnu-g++", "qemu-aarch64")
    toolchain = f"--toolchain={ROOT / 'device/cmake/aarch64-linux.cmake'}"

    def build(source, folder, *options):
        settings = ["-DCMAKE_BUILD_TYPE=None", "-DCMAKE_CXX_FLAGS=-Werror", *options]
        check("cmake", "-GNinja", toolchain, "-S", source, "-B", folder, *settings)
        check("cmake", "--build", folder)

    build(ROOT / "device", tmp_path / "device", "-DFERRULE_DEVICE_SERVICE=OFF")
    check("cmake", "--install", tmp_path / "device", "--prefix", tmp_path / "installed")
    prefix = (tmp_path / "installed").rename(tmp_path / "moved")
    build(PROGRAMS, tmp_path / "application", f"-DCMAKE_PREFIX_PATH={prefix}")

    with Service(socket_path, "qemu") as service:
        launcher = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
        launcher += ["-E", f"C7X_COMPUTE_SOCKET={socket_path}"]
        assert "Version: 2.0.0" in check(*launcher, prefix / "bin/c7x_compute", "ping")
        modules = [probe_for(service), compile_wide("cortex-a53").path / "lib0.out"]
        assert "qemu" in check(*launcher, tmp_path / "application/application", *modules)


@pytest.mark.slow
def test_the_python_client_installs_without_the_compiler(tmp_path, host_probe, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    check(sys.executable, "-m", "venv", tmp_path)
    check(tmp_path / "bin/pip", "install", ROOT / "python/client")
    script = f"""
import ferrule, ferrule.c7x
print(hasattr(ferrule, "compile"), ferrule.c7x.C7xVirtualMachine({str(host_probe)!r})["main"]()[0])
"""
    assert check(tmp_path / "bin/python", "-c", script, cwd=tmp_path) == "False 101\n"
    assert "and loads" in check(tmp_path / "bin/c7x_compute", "doctor", host_probe)
    assert "--socket" in check(tmp_path / "bin/ferrule-service", "--help")
