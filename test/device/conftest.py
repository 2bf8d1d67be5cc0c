import functools
import platform
import tempfile
from pathlib import Path

import pytest

from services import Service, build_probe


@pytest.fixture(autouse=True)
def _no_board_and_no_service(monkeypatch, tmp_path):
    """A test reaches only what it starts itself, even on a board."""
    monkeypatch.delenv("C7X_COMPUTE_SOCKET", raising=False)
    monkeypatch.delenv("C7X_COMPUTE_TIMEOUT", raising=False)
    monkeypatch.setenv("C7X_COMPUTE_ROOT", str(tmp_path))


@pytest.fixture
def socket_path():
    """pytest's own folders can be too long for a socket's name."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "c7x.sock"


@pytest.fixture(params=["linux", "qemu"])
def service(request, socket_path, monkeypatch):
    """Each platform in turn, with the clients pointed at it."""
    monkeypatch.setenv("C7X_COMPUTE_SOCKET", str(socket_path))
    with Service(socket_path, request.param) as started:
        yield started


@pytest.fixture
def host_service(socket_path, monkeypatch):
    monkeypatch.setenv("C7X_COMPUTE_SOCKET", str(socket_path))
    with Service(socket_path) as started:
        yield started


@pytest.fixture(scope="session")
def probe_for(tmp_path_factory):
    """`probe_for(service, "-DFLAG")`, where None stands for this machine."""

    @functools.cache
    def build(architecture, *flags):
        return build_probe(tmp_path_factory.mktemp("probe") / "lib0.out", architecture, *flags)

    return lambda service, *flags: build(
        service.architecture if service else platform.machine(), *flags
    )


@pytest.fixture
def probe(service, probe_for):
    return probe_for(service)


@pytest.fixture(scope="session")
def host_probe(probe_for):
    return probe_for(None)
