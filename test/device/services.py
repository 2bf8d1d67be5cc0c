"""Starts services, and builds the probe module, for the tests of this folder."""

import enum
import os
import platform
import subprocess
import time
from pathlib import Path

import numpy as np

from build_tree import ROOT, built
from running import require_tools

PROGRAMS = Path(__file__).parent / "programs"

Do = enum.IntEnum(
    "Do",
    "ECHO CRASH HANG ABORT RECURSE RETURN PRINT ALLOCATE OUTPUTS BYTES CONSTANT COUNT ADDRESS RANK "
    "WRITE_CODE MULTIPLY COPY_THROUGH_L2 CHURN",
    start=0,
)


def order(action, n=0):
    """The first input of programs/probe.c."""
    return np.array([action, n], np.int64)


def build_probe(file, architecture, *flags):
    compiler = "cc" if architecture == platform.machine() else f"{architecture}-linux-gnu-gcc"
    require_tools(compiler)
    common = ["-O1", "-U_FORTIFY_SOURCE", "-fPIC", "-shared", f"-I{ROOT / 'include'}"]
    check(compiler, *common, *flags, PROGRAMS / "probe.c", "-o", file)
    return file


def check(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def c7x_compute(*arguments, input=b"", **variables):
    return subprocess.run(
        [built("bin/c7x_compute"), *map(str, arguments)],
        input=input,
        capture_output=True,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        timeout=120,
    )


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


def descendants(pid):
    """Parents come before their children."""
    found = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(status.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(status.parent.name))
        except (OSError, IndexError):
            continue
    return found + [grandchild for child in found for grandchild in descendants(child)]


class Service:
    def __init__(self, socket, kind="linux", *options, program=()):
        self.socket, self.kind = Path(socket), kind
        self.architecture = "aarch64" if kind == "qemu" else platform.machine()
        if kind == "qemu":
            require_tools("qemu-system-aarch64")
            built("share/ferrule/firmware.bin")
        program = program or [built("bin/ferrule-service")]
        command = [*program, "--socket", socket, "--platform", kind, *options]
        self._log = self.socket.with_suffix(".log")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log)
        wait_until(lambda: "listening on" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def descendants(self):
        return descendants(self.process.pid)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        self.process.wait(60)
