"""The protocol, byte by byte from its offsets, sharing nothing with device/."""

import itertools
import mmap
import os
import socket
import struct
from dataclasses import dataclass

import numpy as np

PING, GET_STATUS, DYN_LOAD, DYN_UNLOAD = 0x01, 0x03, 0x10, 0x12
MODEL_LOAD, INFER, MODEL_UNLOAD, INFER_LARGE, GET_POOLS = 0x20, 0x21, 0x22, 0x23, 0x0F01
INVALID, NOMEM, BUSY, TIMEOUT, ADDR, SIZE = -2, -3, -4, -5, -6, -7
LOAD, SYMBOL, CALL, HANDLE, WEIGHTS, TENSOR = -9, -10, -11, -12, -13, -14

STAGING, KV, RESULT, PRINTF, END = 0xC0000000, 0xDD400000, 0xDE000000, 0xDFFF0000, 0xE0000000
KV_SLOT = 196608
HEADER = struct.Struct("<IIIi")
DESCRIPTOR = struct.Struct("<QQiiii6q")


def descriptor(address, array=None, **changes):
    fields = {"size": 0, "rank": 0, "code": 0, "bits": 8, "shape": ()}
    if array is not None:
        fields = {"size": array.nbytes, "rank": array.ndim, "shape": array.shape}
        fields |= {"code": "iuf".index(array.dtype.kind), "bits": array.itemsize * 8}
    f = fields | changes
    shape = (*f["shape"], *[0] * 6)[:6]
    return DESCRIPTOR.pack(address, f["size"], f["rank"], f["code"], f["bits"], 0, *shape)


def weights_file(*values):
    """In the format of TI's compiler."""
    data = struct.pack("<Q", len(values))
    for value in values:
        if isinstance(value, int):
            data += struct.pack("<iq", 1, value)
        elif isinstance(value, str):
            data += struct.pack("<iQ", 65, len(value)) + value.encode()
        elif isinstance(value, tuple):
            data += struct.pack(f"<iQ{len(value)}q", 69, len(value), *value)
        else:
            dtype = ("iuf".index(value.dtype.kind), value.itemsize * 8, 1)
            data += struct.pack("<iQQiiiBBH", 70, 0xDD5E40F096B4A13F, 0, 1, 0, value.ndim, *dtype)
            data += struct.pack(f"<{value.ndim + 1}q", *value.shape, value.nbytes) + value.tobytes()
    return data


@dataclass
class Reply:
    packet: bytes

    def field(self, offset, layout="I"):
        values = struct.unpack_from("<" + layout, self.packet, offset)
        return values[0] if len(values) == 1 else values

    @property
    def status(self):
        return self.field(12, "i")


class Wire:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.socket.connect(str(path))
        self.socket.settimeout(60)
        greeting, self.files, _, _ = socket.recv_fds(self.socket, 512, 1)
        self.greeting = Reply(greeting)
        self.memory = mmap.mmap(self.files[0], END - STAGING) if self.files else None
        self.sequence = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()
        while self.files:
            os.close(self.files.pop())

    def write(self, address, data):
        self.memory[address - STAGING : address - STAGING + len(data)] = data

    def read(self, address, size):
        return self.memory[address - STAGING : address - STAGING + size]

    @property
    def text(self):
        magic, size, capacity, _ = struct.unpack("<4I", self.read(PRINTF, 16))
        return (
            self.read(PRINTF + 16, size).decode()
            if (magic, capacity) == (0x50524E54, 65520)
            else ""
        )

    def send(self, kind, body=b""):
        self.sent = next(self.sequence)
        self.socket.send(HEADER.pack(kind, self.sent, 16 + len(body), 0) + body)

    def receive(self):
        reply = Reply(self.socket.recv(4096))
        assert reply.field(4, "II") == (self.sent, len(reply.packet))
        assert len(reply.packet) <= 512
        return reply

    def ask(self, kind, body=b""):
        self.send(kind, body)
        return self.receive()

    def try_load(self, data, kind=DYN_LOAD):
        self.write(STAGING, data)
        return self.ask(kind, struct.pack("<4I", len(data), 0, 0, 0))

    def load(self, file):
        reply = self.try_load(file.read_bytes())
        assert (reply.status, reply.field(0), len(reply.packet)) == (0, 0x1010, 40), self.text
        return reply.field(16)

    def unload(self, handle, kind=DYN_UNLOAD):
        return self.ask(kind, struct.pack("<I", handle)).status

    def stage(self, arrays, address=STAGING + 4096):
        """Packs them with no alignment, as TI's client does."""
        descriptors = []
        for array in arrays:
            self.write(address, array.tobytes())
            descriptors.append(descriptor(address, array))
            address += array.nbytes
        return descriptors

    def request(self, handle, descriptors, kind=INFER_LARGE, model=0, flags=0, timeout_ms=0):
        body, table = (
            struct.pack("<4I", handle, model, len(descriptors), flags),
            b"".join(descriptors),
        )
        if kind == INFER:
            return kind, body + table.ljust(80, b"\0")
        self.write(KV - 16384, table)
        return kind, body + struct.pack("<QII", KV - 16384, len(table), timeout_ms)

    def infer(self, handle, *arrays, **options):
        reply = self.ask(*self.request(handle, self.stage(arrays), **options))
        assert reply.field(0) == 0x1021
        assert len(reply.packet) >= 140
        return reply

    def outputs(self, reply):
        assert reply.status == 0, self.text
        count, address = reply.field(28), reply.field(36, "Q")
        assert (address != 0) == (count > 5)
        table = self.read(address, reply.field(44)) if address else reply.packet[60:]
        arrays = []
        for start, size, rank, code, bits, _, *shape in DESCRIPTOR.iter_unpack(table[: 80 * count]):
            assert start % 64 == 0
            assert RESULT <= start <= start + size <= PRINTF
            array = np.frombuffer(self.read(start, size), f"{'iuf'[code]}{bits // 8}")
            arrays.append(array.reshape(shape[:rank]))
        return arrays

    def pools(self):
        """Bytes and blocks in use of each pool, then the modules and the weights files."""
        return self.ask(GET_POOLS).field(16, "Q8xIQ8xIII")

    def jobs(self):
        return self.ask(GET_STATUS).field(24, "II")


EMPTY = (0,) * 6
