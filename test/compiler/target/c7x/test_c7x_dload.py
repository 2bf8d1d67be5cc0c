"""The build for a board, with stand-ins for TI's tools."""

import json
import os
import shlex
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
from c7x_models import MMALIB, planar_layers, small_network, transformer_block
from ferrule.cli import main
from ferrule.runtime.standalone import open_machine
from graphs import Graph
from running import require_tools

MODEL, INPUTS = small_network()
COMMON = "-mv7524 --abi=eabi --endian=little --fp_mode=relaxed -O3 --auto_inline=500 --compile_only"
LIBC = """memcpy memset memcmp memmove printf puts vprintf snprintf vsnprintf fputs fflush malloc
calloc free abort"""


@pytest.fixture
def cgt(tmp_path, monkeypatch):
    require_tools("clang-22", "nm")
    folder = tmp_path / "ti cgt"
    (folder / "bin").mkdir(parents=True)
    tools = Path(__file__).parent / "stand_ins" / "tools.py"
    for name in ("cl7x", "lnk7x", "strip7x", "c7x_compute"):
        command = shlex.join([sys.executable, "-S", str(tools), str(folder / "record"), name])
        (folder / "bin" / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("TI_CGT_C7000_PATH", str(folder))
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
    return folder


def assert_recipe(cgt, artifact):
    calls = [json.loads(line) for line in (cgt / "record").read_text().splitlines()]
    assert [c["name"] for c in calls[:8]] == ["cl7x", "lnk7x", "strip7x", *["cl7x"] * 4, "lnk7x"]
    stub, stub_link, _, _, _, code, module, link = (c["arguments"] for c in calls[:8])
    for arguments in (stub, code, module):
        assert {*COMMON.split(), f"-I{cgt}/include"} <= set(arguments)
    assert "--c99" in stub
    assert {"--cpp_default", "--rtti"} <= set(code) & set(module)
    assert {"--dynamic=exe", "--no_entry_point", "--soname=dsp_syms.out"} <= set(stub_link)
    assert calls[3]["head"].startswith(' .sect ".dsp_syms_out"\n .retain\n .byte ')
    assert calls[4]["head"].startswith(' .sect ".rodata.weights"\n .align 64\n .global ')
    assert link[-3:] == [
        f"-l{cgt}/lib/rts7524_le.lib",
        f"-l{cgt}/lib/libc.a",
        "--output_file=lib0.out",
    ]

    text = (artifact.path / "module.cmd").read_text()
    options = """--dynamic=lib --relocatable --no_entry_point --ram_model --priority --warn_sections
        -x -heap -ldsp_syms.out --retain=TVMPrintLayerProfile --symbol_map=fprintf=printf"""
    assert set(options.split()) <= set(text.split())
    assert {f"--import={name}" for name in artifact.manifest["imports"]} <= set(text.split())
    assert {f"--symbol_map={name}=__dummy_{name}" for name in LIBC.split()} <= set(text.split())
    order = [
        "0x80000000",
        "0x19000000",
        "type = COPY",
        ".rodata:\n",
        ".se_guard",
        "0x1000;",
        ".rodata.weights",
    ]
    order += [".neardata", ".bss", ".text", ".cinit", ".const", ".data", ".switch", ".sysmem"]
    assert sorted(order, key=text.index) == order


@pytest.mark.parametrize("mmalib", [1, 0])
def test_the_module_builds_as_cpp14_and_its_vectors_match_scalar_code(cgt, mmalib):
    target = f"c_static -mcpu=c7x -mmalib={mmalib} -l2-sram-size=65536 -profile-layers=1"
    artifact = ferrule.compile(MODEL, target, dsp_mode="c7x_dload")
    assert_recipe(cgt, artifact)
    scalar = ferrule.compile(MODEL, target, reference_after="lower-to-fixed-point")
    with open_machine(artifact) as board, open_machine(scalar) as host:
        np.testing.assert_array_equal(board["main"](*INPUTS), host["main"](*INPUTS))

    artifact.manifest["outputs"][0]["dtype"] = "uint32"
    (artifact.path / "manifest.json").write_text(json.dumps(artifact.manifest))
    with open_machine(artifact) as board, pytest.raises(ferrule.LoadError, match="dtype uint32"):
        board["main"](*INPUTS)


@pytest.mark.parametrize(
    ("build", "attributes"),
    [
        (planar_layers, ""),
        (transformer_block, ""),
        pytest.param(lambda: planar_layers(np.int16), "", marks=pytest.mark.slow),
        pytest.param(lambda: planar_layers(np.uint8), "", marks=pytest.mark.slow),
        pytest.param(planar_layers, "-avoid=vector-code", marks=pytest.mark.slow),
    ],
)
def test_the_intrinsics_give_the_emulators_bits(cgt, build, attributes):
    layers, target = build(), f"{MMALIB} {attributes}"
    artifact = ferrule.compile(layers.model(), target, dsp_mode="c7x_dload")
    assert ("FR_READ_STREAM" in (artifact.path / "lib0.c").read_text()) == (not attributes)
    emulated = ferrule.compile(layers.model(), target)
    with open_machine(artifact) as board, open_machine(emulated) as host:
        for ours, theirs in zip(board.run(layers.inputs), host.run(layers.inputs), strict=True):
            np.testing.assert_array_equal(ours, theirs)


def test_what_the_compiler_says_of_each_loop_reaches_the_manifest(cgt):
    artifact = ferrule.compile(MODEL, MMALIB, dsp_mode="c7x_dload")
    first = artifact.manifest["layers"][0]
    assert first["loops"] == [{"line": 10, "ii": 3}, {"reason": "Loop contains a call"}]
    assert first["slow"] == ["cl7x did not pipeline a loop: Loop contains a call"]
    assert ferrule.Artifact.load(artifact.path).manifest["layers"][0]["loops"] == first["loops"]
    assert not (artifact.path / "pipelining.txt").exists()


def test_weights_that_the_linker_misplaces_are_refused(cgt):
    linker = cgt / "bin" / "lnk7x"
    shift = (
        "[ ! -f lib0.out ] || { printf 12345678 | cat - lib0.out >shifted; mv shifted lib0.out; }"
    )
    linker.write_text(linker.read_text().replace("exec ", "") + shift)
    with pytest.raises(ferrule.ToolchainError, match=r"put the weights at byte \d+ in lib0.out"):
        ferrule.compile(MODEL, MMALIB, dsp_mode="c7x_dload")


def test_an_output_narrower_than_a_byte_is_refused():
    g = Graph()
    model = g.model(g.Cast(g.input("x", (8,)), to=onnx.TensorProto.INT4))
    with pytest.raises(ferrule.CompileError, match="4-bit elements, which the C7x firmware cannot"):
        ferrule.compile(model, MMALIB)


@pytest.mark.slow
def test_the_probe_passes_on_the_stand_ins(cgt, tmp_path):
    assert main(["probe", "-o", str(tmp_path / "board.json")]) == 0


def test_without_the_compiler_the_folder_still_holds_the_whole_build(monkeypatch):
    monkeypatch.delenv("TI_CGT_C7000_PATH", raising=False)
    artifact = ferrule.compile(MODEL, MMALIB, dsp_mode="c7x_dload")
    names = {path.name for path in artifact.path.iterdir()}
    assert {"build_dload.sh", "dsp_syms.c", "module.cmd"} <= names
    assert "lib0.out" not in names
    with pytest.raises(ferrule.LoadError, match="TI_CGT_C7000_PATH"):
        open_machine(artifact)


def test_a_broken_or_missing_compiler_is_reported(cgt):
    (cgt / "bin" / "cl7x").write_text("#!/bin/sh\necho no licence >&2\nexit 3\n")
    with pytest.raises(ferrule.ToolchainError, match=r"status 3.*\n  no licence"):
        ferrule.compile(MODEL, MMALIB, dsp_mode="c7x_dload")
    (cgt / "bin" / "cl7x").unlink()
    with pytest.raises(ferrule.ToolchainError, match="has no bin/cl7x"):
        ferrule.compile(MODEL, MMALIB, dsp_mode="c7x_dload")


@pytest.mark.parametrize(
    ("shape", "reduce", "message"),
    [
        ((9, 1024, 1024), False, "bytes of outputs"),
        ((100, 1024, 1024), True, "bytes of the DDR pool"),
        ((2,) * 7, False, "7 dimensions"),
    ],
)
def test_a_model_that_does_not_fit_the_board_is_refused(shape, reduce, message):
    g = Graph()
    x = g.input("x", shape)
    with pytest.raises(ferrule.CompileError, match=message):
        ferrule.compile(g.model(g.ReduceMax(x) if reduce else g.Relu(x)), MMALIB)


def test_an_import_that_the_firmware_lacks_is_refused(tmp_path):
    (tmp_path / "pool.mlir").write_text("""
        func.func @main(%x: tensor<1x1x2x2xi8>) -> tensor<1x1x1x1xi8> {
          %empty = tensor.empty() : tensor<1x1x1x1xi8>
          %y = nn.pool max nchw ins(%x : tensor<1x1x2x2xi8>) outs(%empty : tensor<1x1x1x1xi8>)
            {window = array<i64: 2, 2>, nn.library = {function = "c7x_int8_max_pool_tidl"}}
            -> tensor<1x1x1x1xi8>
          return %y : tensor<1x1x1x1xi8>
        }""")
    with pytest.raises(ferrule.CompileError, match="does not export 'c7x_int8_max_pool_tidl'"):
        ferrule.compile(tmp_path / "pool.mlir", "c_static -mcpu=c7x")
