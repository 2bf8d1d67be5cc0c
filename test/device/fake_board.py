"""A board's sysfs and /dev in a folder, and a DSP that notes each step onto a defect of TI's
firmware. Modules really run, on a host service behind it."""

import socket
import struct
import threading

import wire as w

DSP = "sys/devices/platform/bus@f0000/7e000000.dsp"
OTHER = "sys/devices/platform/bus@f0000/7e200000.dsp"
HEAP = "dev/dma_heap/carveout_vision_apps_shared-memories"
MACHINE = slice(18, 20)
C7X = struct.pack("<H", 145)


def make_tree(root):
    def write(name, text=""):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)

    def device(folder, parent, **files):
        (root / parent).mkdir(parents=True, exist_ok=True)
        for name, text in ({"uevent": ""} | files).items():
            write(f"{folder}/{name}", text + "\n")
        (root / folder / "device").symlink_to(root / parent)

    # The second C7x has the lower numbers, and an endpoint of the same name.
    for parent, processor, control in ((OTHER, 0, 0), (DSP, 3, 2)):
        folder = f"sys/class/remoteproc/remoteproc{processor}"
        device(folder, parent, state="running", firmware="j722s-c71_0-fw")
        device(f"sys/class/rpmsg/rpmsg_ctrl{control}", f"{parent}/virtio/rpmsg_ctrl.0.0")
        write(f"dev/remoteproc{processor}")
        write(f"dev/rpmsg_ctrl{control}")
    device("sys/class/rpmsg/rpmsg40", f"{OTHER}/virtio", name="c7x-compute")
    device("sys/endpoint", f"{DSP}/virtio", name="c7x-compute")
    write("sys/firmware/devicetree/base/compatible", "beagle,am67a-beagley-ai\0ti,j722s\0")
    write(HEAP)
    (root / "run/lock").mkdir(parents=True)


def as_c7x_module(module, file):
    data = bytearray(module.read_bytes())
    data[MACHINE] = C7X
    file.write_bytes(data)
    return file


class FakeDsp:
    def __init__(self, root, service, machine):
        self.violations, self.requests = [], []
        self.tamper = lambda reply: [reply]
        """Gives the packets to send for the reply to an inference."""
        self.loaded = None
        self._machine, self._wire = machine, w.Wire(service.socket)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(str(root / "dsp"))
        self._listener.listen()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()
        self._wire.__exit__()

    def _require(self, condition, rule):
        if not condition:
            self.violations.append(rule)

    def _serve(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            with client:
                socket.send_fds(client, [b"."], self._wire.files)
                try:
                    self._converse(client)
                except ConnectionError:
                    continue

    def _converse(self, client):
        operations, is_first = b"", True
        while packet := client.recv(512):
            if len(packet) == 1:
                operations += packet
                continue
            expected = (b"W",) if is_first else (b"RW",)
            self._require(operations in expected, f"cache operations {operations}")
            operations, is_first = b"", False
            for reply in self._answer(w.Reply(packet)):
                client.send(reply)

    def _answer(self, request):
        wire, kind = self._wire, request.field(0)
        self.requests.append(kind)
        self._require(kind not in (w.INFER, w.GET_POOLS), f"message {kind:#x}")
        self._require(request.field(8) == len(request.packet), "length")
        if kind in (w.DYN_LOAD, w.MODEL_LOAD):
            self._require(self.loaded is None, "a load while a module is loaded")
            self._require(request.field(20, "III") == (0, 0, 0), "reserved words")
        if kind == w.DYN_LOAD:
            file = wire.read(w.STAGING, request.field(16))
            wire.memory[MACHINE] = self._machine
        if kind == w.INFER_LARGE:
            self._check_inference(request)

        wire.socket.send(request.packet)
        reply = w.Reply(wire.socket.recv(512))
        if kind == w.DYN_LOAD:
            wire.memory[MACHINE] = C7X
            self.loaded = file if reply.status == 0 else None
        if kind == w.DYN_UNLOAD and reply.status == 0:
            self.loaded = None
        return self.tamper(bytearray(reply.packet)) if kind == w.INFER_LARGE else [reply.packet]

    def _check_inference(self, request):
        table, size, reserved = request.field(32, "QII")
        inputs = [entry[0] for entry in w.DESCRIPTOR.iter_unpack(self._wire.read(table, size))]
        self._require(reserved == 0, "reserved word")
        self._require(
            self._wire.read(w.STAGING, len(self.loaded)) == self.loaded, "ELF overwritten"
        )
        for address in (table, *inputs):
            self._require(address % 128 == 0, "misaligned")
            self._require(address >= w.STAGING + len(self.loaded), "inside the ELF")
