"""The subcommands of c7x_compute, and the options of ferrule-service."""

import io
import json
import subprocess

import numpy as np
import pytest

import wire as w
from build_tree import built
from services import Do, Service, c7x_compute, order


@pytest.fixture
def files(tmp_path):
    (tmp_path / "x.bin").write_bytes(order(Do.ECHO).tobytes() + bytes(range(16)))
    return tmp_path / "x.bin", tmp_path / "y.bin"


def test_run_prints_one_line_of_json(host_probe, files):
    x, y = files
    tensors = ["--shape", "2;1,3;2,2;", "--dtype", "int64;float32;uint8;", "-i", x, "-o", y]
    x.write_bytes(x.read_bytes() + bytes(8))
    result = c7x_compute("run", "--module", host_probe, *tensors)
    reply = json.loads(result.stdout)
    assert reply.pop("cycles") > 0
    keys = ("index", "ndim", "dtype_code", "dtype_bits", "data_size", "shape")
    outputs = [(0, 2, 2, 32, 12, [1, 3]), (1, 2, 1, 8, 4, [2, 2]), (2, 0, 0, 64, 8, [])]
    assert reply == {
        "status": "ok",
        "num_outputs": 3,
        "outputs": [dict(zip(keys, output, strict=True)) for output in outputs],
        "transport": "private (linux)",
    }
    assert (result.returncode, y.read_bytes()) == (0, x.read_bytes()[16:])


def test_profile_runs_twice(probe_for):
    result = c7x_compute("profile", probe_for(None, "-DPROFILE"))
    assert json.loads(result.stdout)["status"] == "ok"
    assert result.stderr == b"profile 101\nprofile 102\n"


def test_a_failure_gives_its_stage_and_keeps_the_old_output(host_probe, files, tmp_path):
    x, y = files
    y.write_text("earlier")
    order(Do.CRASH).tofile(tmp_path / "crash.bin")
    awkward = tmp_path / 'a "b"\n\udcff'
    for arguments, variables, stage, cause in [
        ([host_probe], {"C7X_COMPUTE_SOCKET": tmp_path / "s"}, "open", "cannot connect"),
        ([host_probe], {"C7X_COMPUTE_TIMEOUT": "soon"}, "open", "positive number"),
        ([awkward], {}, "load", 'a "b"\n'),
        ([host_probe, "-i", tmp_path / "absent"], {}, "infer", "No such file"),
        ([host_probe, "-i", x, "-s", "9"], {}, "infer", "has 32 bytes, but its shapes"),
        ([host_probe, "-i", x, "-s", "2,-4"], {}, "infer", "the shape '2,-4'"),
        ([host_probe, "-i", x, "-s", "999999999999,999999999999"], {}, "infer", "larger than"),
        ([host_probe, "-i", x, "-d", "float"], {}, "infer", "unknown dtype 'float'"),
        ([host_probe, "-i", tmp_path / "crash.bin"], {}, "infer", "crashed"),
    ]:
        result = c7x_compute("run", *arguments, "-o", y, **variables)
        reply = json.loads(result.stdout)
        assert (result.returncode, reply["status"], reply["stage"]) == (1, "error", stage)
        assert cause in reply["error"]
    assert y.read_text() == "earlier"


def test_one_message_at_a_time(service, probe, tmp_path):
    order(Do.CONSTANT).tofile(tmp_path / "x.bin")
    (tmp_path / "weights.bin").write_bytes(w.weights_file(77))
    infer = ["infer", 1, 1, "-i", tmp_path / "x.bin", "-d", "int64", "-o", tmp_path / "y.bin"]
    for arguments, text in [
        (["ping"], "Version: 2.0.0"),
        (["load", probe], "handle=1"),
        (["model-load", tmp_path / "weights.bin"], "1 constants, model_id=1"),
        (["doctor", probe], "and loads"),
        (infer, "Output 0: int64 1, 8 bytes"),
        (["status"], "Jobs completed: 1\nJobs failed: 0\nModules loaded: 1"),
        (["unload", 1], "Unloaded"),
        (["model-unload", 1], "Unloaded"),
        (["status"], "DDR pool: 0 of"),
    ]:
        result = c7x_compute(*arguments)
        assert (result.returncode, result.stderr) == (0, b"")
        assert text in result.stdout.decode()
    assert np.fromfile(tmp_path / "y.bin", np.int64) == 77
    assert b"no module has the handle 1" in c7x_compute(*infer).stderr


def session(module, *requests):
    """A request is the fields of its line with its arrays, or raw bytes."""
    text = b""
    for request in requests:
        if isinstance(request, bytes):
            text += request
            continue
        fields, arrays = request
        data = b"".join(array.tobytes() for array in arrays)
        line = {"op": "infer", "num_inputs": len(arrays), "input_size": len(data)}
        line["shape"] = ";".join(",".join(map(str, array.shape)) for array in arrays)
        line["dtype"] = ";".join(array.dtype.name for array in arrays)
        text += json.dumps(line | fields).encode() + b"\n" + data
    result = c7x_compute("session-run", "-m", module, input=text)
    assert result.returncode == 0
    stream = io.BytesIO(result.stdout)
    assert json.loads(stream.readline())["module"] == str(module)
    return [
        (r, stream.read(r.get("output_size", 0)))
        for r in map(json.loads, iter(stream.readline, b""))
    ]


def test_a_session_carries_on_after_any_failure(host_probe):
    lines = np.full(5, ord("\n"), np.uint8)
    echo = ({}, [order(Do.ECHO), lines])
    bad = [b"{\n", b"[1]\n", b'{"op":"infer","input_size":-1}\n', ({"op": "dance"}, [lines])]
    bad += [({"shape": 5}, [lines]), ({"num_inputs": 2}, [lines]), ({}, [order(Do.CRASH)])]
    first, *failures, last = session(
        host_probe, echo, *bad, b"\r\n", echo, b'{"op":"exit"}\n', echo
    )
    assert first[1] == last[1] == lines.tobytes()
    assert [sorted(reply) for reply, _ in failures] == [["error", "status"]] * len(bad)
    ((reply, _),) = session(host_probe, b'{"op":"infer","input_size":9}\nshort')
    assert "the input ended" in reply["error"]


def test_a_session_keeps_key_value_caches_on_the_service(host_probe):
    fields = {"kv_resident": 1, "kv_num_tensors": 2, "kv_num_heads": 1, "kv_max_cache_len": 2}
    fields["kv_head_dim"] = 3
    logits, *caches = (np.full((1, 1, 2, 3), i, np.float32) for i in (1, 2, 3))
    # The probe's second answer makes the first cache the visible output.
    filled, used = session(
        host_probe, (fields, [order(Do.ECHO), logits, *caches]), (fields, [order(Do.ECHO)])
    )
    assert (filled[1], used[1]) == (logits.tobytes(), caches[0].tobytes())
    assert used[0]["outputs"][0]["shape"] == [1, 1, 2, 3]


def test_doctor_on_a_host(probe_for, tmp_path, socket_path):
    for module, variables, fix in [
        (probe_for(None, "-DMISSING"), {}, "missing symbol 'missing_function'"),
        (probe_for(None, "-Dcg_main_dsp=other"), {}, "does not export cg_main_dsp"),
        ("absent", {"C7X_COMPUTE_SOCKET": tmp_path / "s"}, "fix: start `ferrule-service --socket"),
    ]:
        result = c7x_compute("doctor", module, **variables)
        assert result.returncode == 1
        assert fix in result.stdout.decode()
    with Service(socket_path, "linux", "--pool", "1"):
        large = probe_for(None, f"-DDATA_BYTES={1 << 20}")
        result = c7x_compute("doctor", large, C7X_COMPUTE_SOCKET=socket_path)
        assert b"fix: `ferrule-service --pool` sets its size" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "usage:"),
        (["dance"], "unknown command"),
        (["run"], "needs a module"),
        (["infer", "1"], "wrong number of arguments"),
        (["unload", "one"], "'one' is not a handle"),
        (["ping", "--timeout", "0"], "positive number"),
        (["load", "lib0.out"], "needs a service that outlasts the command"),
        (["trace"], "only a board's DSP"),
    ],
)
def test_wrong_usage(arguments, cause):
    result = c7x_compute(*arguments)
    assert (result.returncode, result.stdout) == (1, b"")
    assert cause in result.stderr.decode()


def test_the_services_wrong_usage(socket_path):
    for options, status, cause in [
        ([], 2, "--socket is required"),
        (["--socket", socket_path, "--platform", "dsp"], 2, "linux or qemu"),
        (["--socket", socket_path, "--timeout", "nan"], 2, "takes a number"),
        (
            ["--socket", socket_path, "--platform", "qemu", "--firmware", "absent"],
            1,
            "No such file",
        ),
        (["--socket", socket_path, "--platform", "qemu"], 1, "cannot run qemu-system-aarch64"),
    ]:
        command = [built("bin/ferrule-service"), *options]
        result = subprocess.run(command, capture_output=True, text=True, env={"PATH": "/absent"})
        assert result.returncode == status
        assert cause in result.stderr
        assert not socket_path.exists()
