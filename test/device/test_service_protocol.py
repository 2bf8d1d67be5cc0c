"""Every message, and every way to get one wrong, on both platforms."""

import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import wire as w
from services import Do, order
from wire import Wire, descriptor


@pytest.fixture
def wire(service):
    with Wire(service.socket) as connection:
        yield connection
        assert connection.ask(w.PING).status == 0


def test_ping_and_status(wire, probe):
    ping = wire.ask(w.PING)
    assert (ping.field(0), len(ping.packet), ping.field(16)) == (0x1001, 24, 0x020000)
    handle = wire.load(probe)
    assert handle == 1
    for returned in (0, 0, 5):
        wire.infer(handle, order(Do.RETURN, returned))
    status = wire.ask(w.GET_STATUS)
    assert (status.field(0), len(status.packet), status.field(24, "II")) == (0x1003, 32, (2, 1))
    assert ping.field(20) <= status.field(20) < 600_000


def test_malformed_messages(wire):
    for short in (b"", b"\1", bytes(15)):
        wire.socket.send(short)  # No reply, so the next one read is the next request's.
    for kind, size in [
        (0x77, 0),
        (w.DYN_LOAD, 15),
        (w.DYN_UNLOAD, 3),
        (w.INFER, 95),
        (w.INFER_LARGE, 31),
        (w.MODEL_LOAD, 0),
        (w.PING, 497),
        (w.INFER, 9000),
    ]:
        reply = wire.ask(kind, bytes(size))
        assert (reply.field(0), len(reply.packet), reply.status) == (kind | 0x1000, 16, w.INVALID)
    assert wire.ask(w.PING, bytes(496)).status == 0
    for kind in (w.DYN_LOAD, w.MODEL_LOAD):
        for size in (0, w.KV - w.STAGING + 1):
            assert wire.ask(kind, struct.pack("<4I", size, 0, 0, 0)).status == w.SIZE


def test_any_number_of_inputs_and_outputs_with_either_message(wire, probe):
    handle = wire.load(probe)
    types = ("u1", "f4", "i2", "f2", "i8")
    arrays = [
        np.arange(i % 9 * 3).astype(types[i % 5]).reshape(3, -1 if i % 9 else 0) for i in range(127)
    ]
    # TI's firmware refuses five inputs to INFER, and cannot go back to it after INFER_LARGE.
    for kind, count in [(w.INFER_LARGE, 127), (w.INFER, 4), (w.INFER, 5), (w.INFER_LARGE, 0)]:
        reply = wire.infer(handle, order(Do.ECHO), *arrays[:count], kind=kind)
        for actual, expected in zip(wire.outputs(reply), arrays[:count], strict=True):
            assert_array_equal(actual, expected, strict=True)
    for kind in (w.INFER, w.INFER_LARGE):
        for count in (1, 5, 6, 128):
            outputs = wire.outputs(wire.infer(handle, order(Do.OUTPUTS, count), kind=kind))
            assert [list(output) for output in outputs] == [
                list(range(i + 1)) for i in range(count)
            ]


def test_wrong_tensors_and_addresses(wire, probe):
    handle = wire.load(probe)
    x = np.zeros(4, np.float32)
    (first,) = wire.stage([order(Do.ECHO)])

    def status(second):
        return wire.ask(*wire.request(handle, [first, second])).status

    for address in (w.STAGING - 1, w.KV - 15, w.RESULT - 15, w.RESULT, w.END, 2**64 - 8, 8):
        assert status(descriptor(address, x)) == w.TENSOR
    for changes in (
        {"size": 15},
        {"size": 2**63},
        {"rank": 7},
        {"rank": -1},
        {"bits": 4},
        {"shape": (-4,)},
        {"shape": (2**62, 4), "rank": 2},
        {"code": 256},
    ):
        assert status(descriptor(w.STAGING, x, **changes)) == w.TENSOR
        assert "input 1" in wire.text
    assert status(descriptor(w.KV - 16, x)) == status(descriptor(w.RESULT - 16, x)) == 0

    def large(count, address, size):
        return wire.ask(w.INFER_LARGE, struct.pack("<4IQII", handle, 0, count, 0, address, size, 0))

    assert large(0, w.STAGING, 80).status == large(129, w.STAGING, 129 * 80).status == w.TENSOR
    assert large(2, w.STAGING, 80).status == w.TENSOR
    for address in (0, w.KV - 79, w.KV, 2**64 - 1):
        assert large(1, address, 80).status == w.ADDR
    assert wire.ask(w.INFER, struct.pack("<4I", handle, 0, 2, 0) + first).status == w.TENSOR


def test_outputs_that_the_protocol_cannot_carry(wire, probe):
    handle = wire.load(probe)
    room = w.PRINTF - w.RESULT
    assert wire.outputs(wire.infer(handle, order(Do.BYTES, room)))[0].sum() == room
    assert wire.infer(handle, order(Do.BYTES, room + 1)).status == w.SIZE
    assert "does not fit" in wire.text
    assert wire.outputs(wire.infer(handle, order(Do.RANK, 6)))[0].ndim == 6
    assert wire.infer(handle, order(Do.RANK, 7)).status == w.TENSOR


def test_modules_are_apart_and_handles_go_stale(wire, probe):
    first, second = wire.load(probe), wire.load(probe)
    wire.write(w.STAGING, b"\xff" * probe.stat().st_size)
    for handle, calls in [(first, 1), (first, 2), (second, 1)]:
        (counts,) = wire.outputs(wire.infer(handle, order(Do.COUNT)))
        assert list(counts) == [100 + calls, 200 + calls, 7]
    assert wire.unload(first) == 0
    third = wire.load(probe)
    assert (first, second, third) == (1, 2, 3)
    assert wire.outputs(wire.infer(second, order(Do.COUNT)))[0][0] == 102
    assert wire.outputs(wire.infer(third, order(Do.COUNT)))[0][0] == 101
    for stale in (0, first, 99):
        assert wire.infer(stale, order(Do.COUNT)).status == wire.unload(stale) == w.HANDLE
    assert wire.infer(second, order(Do.COUNT), model=1).status == w.HANDLE


def test_repeats_profiles_and_cycles(wire, service, probe_for):
    handle = wire.load(probe_for(service, "-DPROFILE"))
    wire.infer(handle, order(Do.COUNT), kind=w.INFER, flags=2)
    assert wire.text == "profile 101\nprofile 102\n"
    assert wire.infer(handle, order(Do.COUNT), flags=1000).field(20, "Q") > 0
    assert wire.text == "profile 1102\n"
    reply = wire.infer(handle, order(Do.RETURN, 9), kind=w.INFER, flags=5)
    assert (reply.status, reply.field(16, "i")) == (w.CALL, 9)
    assert wire.text == "profile 1103\nthe module returned 9\n"


def test_printf_and_dma(wire, probe):
    handle = wire.load(probe)
    assert wire.infer(handle, order(Do.PRINT, 2)).field(32) == 32
    assert wire.text == "line   0 0.25 8\nline   1 0.25 8\n"
    assert wire.infer(handle, order(Do.PRINT, 9000)).field(32) == len(wire.text) == 65520
    data = np.arange(200, dtype=np.uint8)
    reply = wire.infer(handle, order(Do.COPY_THROUGH_L2, 200), data)
    assert_array_equal(wire.outputs(reply)[0], data)
    assert wire.text == ""


def test_the_host_emulates_the_mma(host_service, host_probe):
    x, weights = np.random.default_rng(0).integers(-2, 3, (2, 64, 64), np.int8)
    with Wire(host_service.socket) as wire:
        handle = wire.load(host_probe)

        def multiply(depth):
            staged = wire.stage([order(Do.MULTIPLY, depth)]) + wire.stage(
                [x, weights], w.STAGING + 8192
            )
            return wire.ask(*wire.request(handle, staged))

        assert_array_equal(wire.outputs(multiply(64))[0], weights @ x[0])
        assert multiply(3).status == w.CALL
        assert "the MMA does not take 3 to 64 channels" in wire.text


def test_key_value_slots(wire, probe):
    handle = wire.load(probe)
    logits, *caches = (np.full(10, i, np.float32) for i in range(4))
    reply = wire.infer(handle, order(Do.ECHO), logits, *caches, flags=1 << 16)
    assert len(wire.outputs(reply)) == 1
    slots = [descriptor(w.KV + i * w.KV_SLOT, logits) for i in range(3)]
    reply = wire.ask(*wire.request(handle, wire.stage([order(Do.ECHO)]) + slots))
    assert_array_equal(wire.outputs(reply), caches)


def test_weights_files(wire, service, probe_for):
    handle = wire.load(probe_for(service, "-DWEIGHTS=41"))
    tensor = np.arange(6, dtype=np.float32).reshape(2, 3)
    weights = w.weights_file("odd", tensor, (2, 3), 42)
    before = wire.pools()
    loaded = wire.try_load(weights, w.MODEL_LOAD)
    assert (loaded.field(0), len(loaded.packet), loaded.field(12, "iII")) == (0x1020, 36, (0, 1, 4))
    wire.write(w.STAGING, bytes(len(weights)))

    def constant(index, model):
        return wire.outputs(wire.infer(handle, order(Do.CONSTANT, index), model=model))[0]

    assert (constant(0, model=0), constant(3, model=1)) == (41, 42)
    assert_array_equal(constant(1, model=1), tensor, strict=True)
    assert (wire.unload(1, w.MODEL_UNLOAD), wire.unload(1, w.MODEL_UNLOAD)) == (0, w.HANDLE)
    for size in range(1, len(weights), 7):
        assert wire.try_load(weights[:size], w.MODEL_LOAD).status == w.WEIGHTS
    assert wire.pools() == before


def test_exhausted_pools(wire, service, probe, probe_for):
    pool = 352 << 20
    reply = wire.try_load(probe_for(service, f"-DDATA_BYTES={pool}").read_bytes())
    assert reply.status == w.NOMEM
    assert reply.field(28) > reply.field(32) == reply.field(36) == pool

    handle = wire.load(probe)
    reply = wire.infer(handle, order(Do.ALLOCATE, pool))
    assert (reply.status, reply.field(16, "i")) == (w.NOMEM, 1)
    assert reply.field(52) < reply.field(48) == reply.field(56) == pool
    assert wire.infer(handle, order(Do.RETURN, -3)).status == w.NOMEM
    # Workspace is taken back after each call, whether or not the module frees it.
    for _ in range(3):
        assert wire.infer(handle, order(Do.ALLOCATE, pool * 3 // 4)).status == 0
    handles = [handle] + [wire.load(probe) for _ in range(7)]
    assert wire.try_load(probe.read_bytes()).status == w.NOMEM
    assert not any(map(wire.unload, handles))
    assert wire.pools() == w.EMPTY


def test_a_failed_load_names_its_cause(wire, service, probe, probe_for):
    good = probe.read_bytes()
    prefix = {"x86_64": "R_X86_64", "aarch64": "R_AARCH64"}[service.architecture]
    for file, cause in [
        (probe_for(service, "-DMISSING").read_bytes(), "missing symbol 'missing_function'"),
        (
            probe_for(service, "-DINDIRECT").read_bytes(),
            f"unsupported relocation {prefix}_IRELATIVE",
        ),
        (good[:18] + struct.pack("<H", 145) + good[20:], "is for C7x"),
        (good[:16] + struct.pack("<H", 1) + good[18:], "not a shared object"),
        (good[:4] + b"\1" + good[5:], "not a 64-bit"),
        (good[:-1], "truncated"),
        (good[:40], "truncated"),
        (b"#!/bin/sh\n" * 20, "not an ELF file"),
    ]:
        assert wire.try_load(file).status == w.LOAD
        assert cause in wire.text
        assert wire.pools() == w.EMPTY
    assert "missing_function" in service.log
    handle = wire.load(probe_for(service, "-Dcg_main_dsp=other"))
    assert wire.infer(handle, order(Do.COUNT)).status == w.SYMBOL


def test_other_ways_of_linking(wire, service, probe_for):
    ways = [("-Wl,--hash-style=sysv", "-Wl,-z,now", "-fno-plt", "-fstack-protector-all")]
    if service.architecture == "x86_64":
        ways.append(("-Wl,-z,pack-relative-relocs",))
    else:
        ways.append(("-mtls-dialect=trad",))
    for flags in ways:
        handle = wire.load(probe_for(service, *flags))
        assert list(wire.outputs(wire.infer(handle, order(Do.COUNT)))[0]) == [101, 201, 7]
