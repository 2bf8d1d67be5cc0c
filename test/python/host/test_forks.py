"""After a fork the child works or gets an error, never hangs, and takes nothing from its parent."""

import atexit
import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import traceback

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import ferrule
from ferrule import onnx_backend
from ferrule.host import environment
from ferrule.host.forks import delaying_forks
from ferrule.runtime.standalone import StandaloneMachine
from graphs import Graph
from running import compile_for, random_inputs, target

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

PATIENCE_SECONDS = 60


def in_child(work):
    """Returns what `work` does, which is a small number or None."""
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(PATIENCE_SECONDS)
        try:
            os._exit(work() or 0)
        except BaseException:
            traceback.print_exc()
            os._exit(100)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert 0 <= status < 100, "the child hung or failed"
    return status


@contextlib.contextmanager
def meanwhile(work):
    """Repeats `work` on another thread."""
    stop, began = threading.Event(), threading.Event()

    def repeat():
        while not stop.is_set():
            began.set()
            work()

    thread = threading.Thread(target=repeat)
    thread.start()
    began.wait()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("is_busy", [False, True])
def test_a_child_runs_replaces_and_closes_a_machine(cnn_artifact, is_busy):
    inputs = random_inputs(cnn_artifact)
    vm = ferrule.VirtualMachine(cnn_artifact.path, threads=3)
    expected = vm.run(inputs)

    def replace():
        other = ferrule.VirtualMachine(cnn_artifact.path, threads=3)
        vm.close()
        assert_array_equal(other.run(inputs), expected)
        other.close()

    def run_and_replace():
        assert_array_equal(vm.run(inputs), expected)
        assert len(vm.measure(inputs, 2).seconds) == 2
        replace()

    with meanwhile(lambda: vm.measure(inputs, 200)) if is_busy else contextlib.nullcontext():
        for work in (replace, run_and_replace) * 2:
            in_child(work)
        worker = multiprocessing.get_context("fork").Process(target=run_and_replace, daemon=True)
        worker.start()
        worker.join(PATIENCE_SECONDS)
        assert worker.exitcode == 0
    assert_array_equal(vm.run(inputs), expected)


def test_a_state_that_a_fork_caught_half_updated_is_refused_until_it_is_reset():
    g = Graph()
    x, total = g.input("x", (4096,)), g.input("total", (4096,))
    model = g.model(g.Add(x, total, outputs=["next"]), g.Neg("next"))
    vm = ferrule.VirtualMachine(compile_for(model, "generic", state={"total": "next"}).path)
    ones = np.ones(4096, np.float32)

    def was_refused():
        try:
            assert len(np.unique(vm["main"](ones))) == 1
        except ferrule.RunError:
            vm.reset_state()
            assert_array_equal(vm["main"](ones), -ones)
            return 1
        return 0

    with meanwhile(lambda: vm.measure([ones], 20_000)):
        assert any(in_child(was_refused) for _ in range(100))


def test_a_child_compiles_while_its_parent_was_in_its_first_compile(tiny, tmp_path):
    """The first is the one that imports modules and fills LLVM's registries."""
    onnx.save(tiny, tmp_path / "tiny.onnx")
    script = f"""
import os, signal, sys, threading, time
import ferrule
build = lambda: ferrule.compile("tiny.onnx", {target("generic")!r})
first = threading.Thread(target=build)
first.start()
children = []
for _ in range(4):
    time.sleep(0.02)
    if (child := os.fork()) == 0:
        signal.alarm({PATIENCE_SECONDS})
        ferrule.VirtualMachine(build().path)
        sys.exit()
    children.append(child)
first.join()
print([os.waitpid(child, 0)[1] for child in children])
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (result.stdout, result.stderr) == (b"[0, 0, 0, 0]\n", b"")


def test_a_fork_waits_for_a_block_that_delays_it():
    inside, finished = threading.Event(), []

    def delay():
        with delaying_forks():
            inside.set()
            time.sleep(0.2)
            finished.append(True)

    threading.Thread(target=delay).start()
    inside.wait()
    assert in_child(lambda: len(finished)) == 1


def test_a_child_leaves_its_parents_temporary_folders(tiny):
    artifact = compile_for(tiny, "generic")
    inputs = random_inputs(artifact)
    machine = StandaloneMachine(artifact.path)
    prepared = [onnx_backend.prepare(tiny, target=target("generic"))]
    folders = set(environment._owners)

    def leave():
        machine.close()
        prepared.clear()
        atexit._run_exitfuncs()

    in_child(leave)
    assert len(folders) >= 3
    assert all(folder.exists() for folder in folders)
    assert_array_equal(machine.run(inputs), prepared[0].run(inputs))
