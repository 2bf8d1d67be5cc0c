"""Any --name works in C, C++ and CMake, or is refused."""

import subprocess

import pytest

import ferrule
from graphs import Graph
from running import require_tools, target

# Each name, and the target that a CMake project links for it.
LINKED = {name: name for name in ("m", "c", "class", "sinf", "ferrule_net")}
LINKED |= {name: f"{name}_model" for name in ("all", "clean", "depend", "debug", "test")}


def shell(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    g = Graph()
    model = g.model(g.Sin(g.input("x", (2,))))
    root = tmp_path_factory.mktemp("names")
    for name in LINKED:
        options = {"name": name, "embed_weights": True, "reference_after": "import"}
        ferrule.compile(model, target("generic"), root / name, **options)
    return root


def test_one_cpp_program_links_them_all_through_cmake_and_make(folders, tmp_path):
    require_tools("cmake", "make", "c++")
    project = ["cmake_minimum_required(VERSION 3.15)", "project(app C CXX)", "enable_testing()"]
    project += [f'add_subdirectory("{folders / name}" in_{name})' for name in LINKED]
    project += ["add_executable(app app.cpp)"]
    project += [f"target_link_libraries(app PRIVATE {' '.join(LINKED.values())})"]
    (tmp_path / "CMakeLists.txt").write_text("\n".join(project))
    program = [f'#include "{folders / name}/lib0.h"' for name in LINKED]
    program += ["int main() {", "ferrule_context context = {};", "const float x[2] = {0, 1};"]
    program += ["alignas(64) char arena[999];", "context.arena = arena, context.arena_bytes = 999;"]
    for name in LINKED:
        program += [
            f"{{ float y[2] = {{}}; if ({name}_run(&context, x, y) || y[1] < .84) return 1; }}"
        ]
    (tmp_path / "app.cpp").write_text("\n".join([*program, "}"]))
    shell("cmake", "-G", "Unix Makefiles", "-S", tmp_path, "-B", tmp_path / "build")
    shell("make", "-C", tmp_path / "build")
    shell(tmp_path / "build" / "app")


@pytest.mark.slow
def test_test_keeps_its_name_where_cmake_has_no_use_for_it(folders, tmp_path):
    require_tools("cmake")
    shell("cmake", "-S", folders / "test", "-B", tmp_path)
    shell("cmake", "--build", tmp_path, "--target", "test")
    assert (tmp_path / "libtest.a").exists()


@pytest.mark.parametrize(("name", "reason"), [("cg", "cg_reset_state"), ("n" * 300, "at most 200")])
def test_a_name_that_cannot_work_is_refused(name, reason):
    g = Graph()
    model = g.model(g.Add(g.input("x", (2,)), g.input("h", (2,)), outputs=["next"]), g.Neg("next"))
    with pytest.raises(ferrule.CompileError, match=reason):
        ferrule.compile(model, name=name, state={"h": "next"})
