"""Modules that crash or hang, clients and services that die, and long runs."""

import os
import signal
import stat
import subprocess
import threading
from pathlib import Path

import pytest

import ferrule
import wire as w
from build_tree import built
from ferrule.c7x import C7xVirtualMachine
from services import Do, Service, c7x_compute, order, wait_until
from wire import Wire


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_a_crash_or_a_hang_costs_one_request(service, probe):
    crashes = [Do.CRASH, Do.ABORT, Do.RECURSE] + [Do.WRITE_CODE] * (service.kind == "linux")
    with Wire(service.socket) as wire:
        handle = wire.load(probe)
        loaded = wire.pools()
        for action in crashes:
            reply = wire.infer(handle, order(action))
            assert (reply.status, reply.field(32)) == (w.CALL, len(wire.text))
            assert "the module crashed" in wire.text
            assert wire.text.startswith("last words\n") == (action == Do.CRASH)
            assert wire.infer(handle, order(Do.COUNT)).status == 0
        assert wire.infer(handle, order(Do.HANG), timeout_ms=50).status == w.TIMEOUT
        assert "timed out after 50 ms" in wire.text
        assert wire.infer(handle, order(Do.COUNT)).status == 0
        assert wire.jobs() == (len(crashes) + 1, len(crashes) + 1)
        assert wire.pools() == loaded


def test_stopping_a_module_that_is_allocating_leaves_the_pool_whole(service, probe):
    with Wire(service.socket) as wire:
        # With a gap ahead of them, each allocation moves the entries of the other modules.
        first, *others = (wire.load(probe) for _ in range(8))
        wire.unload(first)
        loaded = wire.pools()
        for _ in range(10):
            assert wire.infer(others[0], order(Do.CHURN), timeout_ms=10).status == w.TIMEOUT
            assert wire.pools() == loaded


@pytest.mark.parametrize("kind", ["linux", "qemu"])
def test_the_services_own_time_limit(socket_path, kind, probe_for):
    with Service(socket_path, kind, "--timeout", "1") as service, Wire(socket_path) as wire:
        handle = wire.load(probe_for(service))
        assert wire.infer(handle, order(Do.HANG), kind=w.INFER).status == w.TIMEOUT
        assert wire.infer(handle, order(Do.COUNT)).status == 0


def test_hooks_that_crash(service, probe_for):
    with Wire(service.socket) as wire:
        assert (
            wire.try_load(probe_for(service, "-DCRASHING_CONSTRUCTOR").read_bytes()).status
            == w.LOAD
        )
        assert wire.pools() == w.EMPTY
        crashing = probe_for(service, "-DCLEANUP=abort()")
        assert wire.unload(wire.load(crashing)) == w.CALL
        assert wire.pools() == w.EMPTY
        wire.load(crashing)
    with Wire(service.socket) as wire:
        assert wire.pools() == w.EMPTY


def test_a_client_that_dies_leaves_nothing_behind(service, probe):
    for is_in_a_request in (False, True) * 5:
        with Wire(service.socket) as wire:
            assert wire.pools() == w.EMPTY
            assert wire.read(w.STAGING, 4) == bytes(4)
            handle = wire.load(probe)
            if is_in_a_request:
                wire.send(*wire.request(handle, wire.stage([order(Do.HANG)])))
                wait_until(lambda: wire.text == "hanging")
    with Wire(service.socket) as wire:
        assert wire.pools() == w.EMPTY
    assert service.log.count("went away in the middle of a request") == 5


def test_killing_a_client_in_mid_request(service, probe, tmp_path):
    order(Do.HANG).tofile(tmp_path / "hang.bin")
    command = [built("bin/c7x_compute"), "run", probe, "-i", tmp_path / "hang.bin", "-d", "int64"]
    with subprocess.Popen(command) as client:

        def is_hanging():
            maps = Path(f"/proc/{client.pid}/maps").read_text().splitlines()
            for start in (int(m.partition("-")[0], 16) for m in maps if "ferrule-shared" in m):
                with Path(f"/proc/{client.pid}/mem").open("rb", buffering=0) as memory:
                    memory.seek(start + w.PRINTF - w.STAGING + 16)
                    return memory.read(7) == b"hanging"
            return False

        try:
            wait_until(is_hanging)
            busy = c7x_compute("ping")
            assert busy.returncode == 1
            assert b"is busy with another client" in busy.stderr
        finally:
            client.kill()
    with C7xVirtualMachine(probe) as vm:
        assert vm["main"](order(Do.COUNT))[0] == 101
    assert "went away in the middle of a request" in service.log


def test_killing_the_service_in_mid_request(service, probe):
    with C7xVirtualMachine(probe) as vm:
        vm["main"](order(Do.COUNT))
        processes = service.descendants()
        threading.Timer(0.1, service.process.kill).start()
        for _ in range(2):
            with pytest.raises(ferrule.RunError, match=r"lost the connection .* it has stopped"):
                vm["main"](order(Do.HANG))
    service.process.wait()
    wait_until(lambda: not any(map(is_running, processes)))
    with pytest.raises(ferrule.LoadError, match="start `ferrule-service --socket"):
        C7xVirtualMachine(probe)["main"]()
    with Service(service.socket, service.kind), C7xVirtualMachine(probe) as vm:
        assert vm["main"](order(Do.COUNT))[0] == 101


def test_the_service_outlives_all_that_it_started(service, probe):
    with Wire(service.socket) as wire:
        handle = wire.load(probe)
        wire.send(*wire.request(handle, wire.stage([order(Do.HANG)])))
        wait_until(lambda: wire.text == "hanging")
        for pid in reversed(service.descendants()):
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda pid=pid: not is_running(pid))
        assert wire.receive().status == w.CALL
        assert wire.infer(handle, order(Do.COUNT)).status == w.HANDLE
        assert wire.load(probe) > handle


def test_a_second_client_is_told_that_the_service_is_busy(service):
    with Wire(service.socket) as first:
        with Wire(service.socket) as second:
            assert (second.greeting.status, second.files) == (w.BUSY, [])
        assert first.ask(w.PING).status == 0
    for _ in range(50):
        with Wire(service.socket) as next_client:
            assert next_client.ask(w.PING).status == 0


def test_the_pools_end_as_they_began(service, probe):
    """1,000 cycles and 100,000 requests on the host, and a tenth and a fiftieth under QEMU."""
    cycles, requests = (1000, 100_000) if service.kind == "linux" else (100, 2000)
    with Wire(service.socket) as wire:
        for _ in range(cycles):
            handle = wire.load(probe)
            assert wire.infer(handle, order(Do.ALLOCATE, 1 << 20)).status == 0
            assert wire.unload(handle) == 0
        assert wire.pools() == w.EMPTY
        handle = wire.load(probe)
        loaded = wire.pools()
        request = wire.request(handle, wire.stage([order(Do.BYTES, 1000)]))
        for _ in range(requests):
            wire.ask(*request)
        assert (wire.pools(), wire.jobs()) == (loaded, (cycles + requests, 0))
        assert wire.unload(handle) == 0
        assert wire.pools() == w.EMPTY
        wire.ask(w.PING)
        processes = [service.process.pid, *service.descendants()]
        assert len(processes) <= 3
        assert all(len(list(Path(f"/proc/{pid}/fd").iterdir())) < 32 for pid in processes)


def test_the_socket_is_private_and_replaces_nothing(host_service, tmp_path):
    assert stat.S_IMODE(host_service.socket.stat().st_mode) == 0o600
    notes = tmp_path / "notes"
    notes.write_text("mine")
    for path, reason in [
        (host_service.socket, "another service is listening"),
        (notes, "is not a socket"),
        (tmp_path / "absent/socket", "No such file"),
        (tmp_path / ("x" * 120), "too long"),
    ]:
        command = [built("bin/ferrule-service"), "--socket", path]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert result.returncode == 1
        assert reason in result.stderr
    assert notes.read_text() == "mine"
    processes = host_service.descendants()
    host_service.process.terminate()
    assert host_service.process.wait(60) == 0
    assert not host_service.socket.exists()
    assert not any(map(is_running, processes))


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to become another user")
def test_another_user_is_refused_even_if_the_socket_is_opened_up(host_service):
    host_service.socket.parent.chmod(0o755)
    host_service.socket.chmod(0o666)
    os.seteuid(65534)
    try:
        with Wire(host_service.socket) as wire:
            assert (wire.greeting.status, wire.files) == (-1, [])
    finally:
        os.seteuid(0)
