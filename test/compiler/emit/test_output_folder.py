"""What the output folder holds, and what C toolchains make of it."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

import ferrule
from ferrule.runtime.standalone import StandaloneMachine
from running import (
    ARM_CPUS,
    assert_close,
    assert_matches,
    compile_for,
    onnx_runtime,
    random_inputs,
    require_tools,
    run_artifact,
    target,
)

STRICT = ("-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror")
ALLOCATORS = {"malloc", "calloc", "realloc", "free", "aligned_alloc", "posix_memalign", "mmap"}


def shell(*command, folder):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture(scope="module")
def embedded_artifact(quantised_cnn):
    return compile_for(quantised_cnn, "generic", name="net", weights_section=".external_flash")


def test_the_manifest_describes_the_folder_and_the_model(cnn_artifact):
    manifest = cnn_artifact.manifest
    files = contents(cnn_artifact.path)
    assert json.loads(files["manifest.json"]) == manifest
    assert set(manifest["files"]) == set(files)
    assert {"lib0.c", "lib0.h", "module.c", "CMakeLists.txt", "lib0.out"} < set(files)
    assert manifest["format"] == 1
    assert manifest["inputs"] == [{"name": "x", "dtype": "float32", "shape": [1, 3, 16, 16]}]
    assert manifest["outputs"] == [{"name": "y", "dtype": "float32", "shape": [1, 10]}]

    memory = manifest["memory"]
    assert memory["weights_bytes"] == len(files["weights.bin"])
    assert f"#define MODEL_ARENA_BYTES {memory['arena_bytes']}\n" in files["lib0.h"].decode()
    assert 0 < sum(tensor["bytes"] for tensor in memory["peak"]) <= memory["arena_bytes"]
    assert memory["flash_bytes"] == memory["weights_bytes"] + memory["code_bytes"]

    layers = manifest["layers"]
    convolutions = 16 * 16 * 16 * 27 + 8 * 8 * 16 * 9 + 8 * 8 * 16 * 16
    assert sum(layer["macs"] for layer in layers) == convolutions + 160
    order = [source for layer in layers for source in layer["sources"]]
    assert order.index("stem") < order.index("pointwise") < order.index("head")
    assert {(layer["dtype"], layer["offloaded"]) for layer in layers} == {("f32", False)}


def test_the_source_map_points_at_the_code_of_each_layer(cnn_artifact):
    lines = (cnn_artifact.path / "lib0.c").read_text().splitlines()
    source_map = json.loads((cnn_artifact.path / "source_map.json").read_text())
    names = {
        line: {source_map["sources"][index]["name"] for index in span["sources"]}
        for span in source_map["files"]["lib0.c"]
        for line in range(span["first"], span["last"] + 1)
    }
    layer = next(layer for layer in cnn_artifact.manifest["layers"] if "head" in layer["sources"])
    start = next(n for n, line in enumerate(lines, 1) if f" {layer['function']}(" in line)
    end = lines.index("}", start) + 1
    inside = [names[line] for line in range(start, end) if line in names]
    assert any("head" in sources for sources in inside)
    assert all(sources <= set(layer["sources"]) for sources in inside)


@pytest.mark.parametrize("compiler", ["gcc", "clang", "tcc"])
def test_generic_code_is_c99_without_warnings(
    compiler, generic_artifact, embedded_artifact, tmp_path
):
    program = shutil.which(compiler) or shutil.which(f"{compiler}-22")
    if not program:
        pytest.skip(f"needs {compiler}")
    for index, artifact in enumerate((generic_artifact, embedded_artifact)):
        folder = shutil.copytree(artifact.path, tmp_path / str(index))
        sources = [file.name for file in folder.glob("*.c")]
        assert shell(program, *STRICT, "-O1", "-c", *sources, folder=folder) == ""


def test_native_code_compiles_with_no_options(cnn_copy):
    assert shell("cc", "-c", "lib0.c", folder=cnn_copy.path) == ""


def test_the_header_is_also_cpp(embedded_artifact):
    require_tools("g++")
    options = ("-std=c++14", "-Wall", "-Wextra", "-pedantic", "-fsyntax-only", "-xc++")
    assert shell("g++", *options, "lib0.h", folder=embedded_artifact.path) == ""


def test_the_code_has_no_allocator_no_writable_data_and_only_prefixed_symbols(
    embedded_artifact, tmp_path
):
    shell("cc", "-O2", "-fPIC", "-c", embedded_artifact.path / "lib0.c", folder=tmp_path)
    with (tmp_path / "lib0.o").open("rb") as stream:
        elf = ELFFile(stream)
        writable = [s for s in elf.iter_sections() if s["sh_flags"] & SH_FLAGS.SHF_WRITE]
        assert [section.name for section in writable if section["sh_size"]] == []
        symbols = elf.get_section_by_name(".symtab").iter_symbols()
        defined = {
            symbol.name: symbol["st_shndx"] != "SHN_UNDEF"
            for symbol in symbols
            if symbol["st_info"]["bind"] != "STB_LOCAL"
        }
    assert not ALLOCATORS & set(defined)
    assert defined["net_run"]
    assert all(name.startswith("net_") for name in defined if defined[name])


def test_generic_code_is_clean_under_the_sanitizers(
    cnn, generic_artifact, quantised_cnn, embedded_artifact
):
    for model, artifact in ((cnn, generic_artifact), (quantised_cnn, embedded_artifact)):
        inputs = random_inputs(artifact)
        (actual,) = run_artifact(artifact, inputs, sanitize=True)
        assert_close(actual, onnx_runtime(model, inputs)[0], tolerance=0.02)
        np.testing.assert_array_equal(actual, run_artifact(artifact, inputs)[0])


def test_the_sanitized_harness_catches_an_arena_that_is_too_small(generic_artifact, tmp_path):
    folder = shutil.copytree(generic_artifact.path, tmp_path / "shrunk")
    header = (folder / "lib0.h").read_text()
    smaller = generic_artifact.manifest["memory"]["arena_bytes"] // 2
    (folder / "lib0.h").write_text(re.sub(r"(ARENA_BYTES) \d+", rf"\1 {smaller}", header))
    with pytest.raises(ferrule.RunError, match="AddressSanitizer"):
        run_artifact(ferrule.Artifact.load(folder), random_inputs(generic_artifact), sanitize=True)


def test_the_same_model_gives_the_same_bytes_wherever_it_is(cnn, cnn_artifact, save, tmp_path):
    again = ferrule.compile(save("other name.onnx", cnn), output_dir=tmp_path / "a b" / "ü'$x")
    assert contents(again.path) == contents(cnn_artifact.path)


def test_embedded_weights_equal_the_file_and_lie_in_their_section(embedded_artifact, tmp_path):
    shell("cc", "-c", embedded_artifact.path / "lib1.c", folder=tmp_path)
    for binary in (tmp_path / "lib1.o", embedded_artifact.path / "lib0.out"):
        with binary.open("rb") as stream:
            section = ELFFile(stream).get_section_by_name(".external_flash")
            assert section.data() == (embedded_artifact.path / "weights.bin").read_bytes()
            assert section["sh_addralign"] == 64
            assert not section["sh_flags"] & SH_FLAGS.SHF_WRITE


def test_a_program_with_embedded_weights_needs_no_file(embedded_artifact, tmp_path):
    folder = shutil.copytree(embedded_artifact.path, tmp_path / "copy")
    (folder / "weights.bin").unlink()
    inputs = random_inputs(embedded_artifact)
    with StandaloneMachine(folder) as machine:
        np.testing.assert_array_equal(machine.run(inputs), run_artifact(embedded_artifact, inputs))


def test_the_folder_is_a_cmake_project(embedded_artifact, tmp_path):
    require_tools("cmake")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.15)\nproject(app C)\n"
        f'add_subdirectory("{embedded_artifact.path}" net)\n'
        "add_executable(app app.c)\ntarget_link_libraries(app PRIVATE net)\n"
    )
    (tmp_path / "app.c").write_text(
        '#include "lib0.h"\n'
        "int main(void) { return net_check_weights(net_weights(), NET_WEIGHTS_BYTES); }\n"
    )
    shell("cmake", "-B", "build", folder=tmp_path)
    shell("cmake", "--build", "build", folder=tmp_path)
    assert shell("build/app", folder=tmp_path) == ""


@pytest.mark.parametrize("embed", [False, True])
def test_tcc_builds_a_library_that_runs(embed, cnn, monkeypatch):
    require_tools("tcc")
    monkeypatch.setenv("CC", "tcc")
    artifact = assert_matches(cnn, cpu="generic", embed_weights=embed)
    assert artifact.manifest["c_compiler"].startswith("tcc")
    assert artifact.manifest["memory"]["stack_bytes"] is None


@pytest.mark.parametrize("cpu", ARM_CPUS)
def test_cross_targets_build_and_run_whatever_the_host_compiler_is(cpu, cnn, monkeypatch):
    monkeypatch.setenv("CC", "cc")
    artifact = assert_matches(cnn, cpu=cpu)
    with (artifact.path / "lib0.out").open("rb") as stream:
        assert ELFFile(stream)["e_machine"] == ("EM_ARM" if cpu == "cortex-m7" else "EM_AARCH64")
    assert artifact.manifest["memory"]["stack_bytes"] > 0


def test_without_the_cross_compiler_there_is_c_and_a_note(tiny, save, cli, tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    command = ("compile", save("m.onnx", tiny), "-o", tmp_path / "out")
    result = cli(*command, "--target", target("cortex-m7"))
    assert result.status == 0
    assert "arm-none-eabi-gcc was not found" in result.out
    assert (tmp_path / "out/lib0.c").exists()
    assert not (tmp_path / "out/lib0.out").exists()
    # A limit that cannot be checked must not pass.
    assert cli(*command, "--target", target("cortex-m7"), "--max-flash", "1M").status == 1
