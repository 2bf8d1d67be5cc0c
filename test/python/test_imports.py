"""The package's imports form no cycle, and the earlier paths of moved modules still work."""

import ast
import graphlib
import importlib
import importlib.util
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import ferrule
from ferrule._moved import MOVED

PACKAGE = Path(ferrule.__file__).parent


def import_graph(root):
    """What each module imports anywhere: inside functions, and for annotations too."""
    files = {
        ".".join(file.relative_to(root.parent).with_suffix("").parts): file
        for file in root.rglob("*.py*")
        if file.suffix in (".py", ".pyi")
    }
    modules = {name.removesuffix(".__init__") for name in files}
    graph = {}
    for name, file in files.items():
        imported = set()
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                written = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(written, name.rpartition(".")[0])
                members = (f"{base}.{alias.name}" for alias in node.names)
                imported |= {member if member in modules else base for member in members}
        ours = {module for module in imported if module.partition(".")[0] == root.name}
        graph[name.removesuffix(".__init__")] = ours
    return graph


def package_graph(graph):
    def top(module):
        return ".".join(module.split(".")[:2])

    packages = {top(module): set() for module in graph}
    for module, imported in graph.items():
        packages[top(module)] |= {top(other) for other in imported} - {top(module)}
    return packages


def find_cycle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return None


def test_no_modules_import_each_other():
    assert find_cycle(import_graph(PACKAGE)) is None


def test_no_packages_import_each_other():
    assert find_cycle(package_graph(import_graph(PACKAGE))) is None


def test_the_package_imports_no_earlier_path():
    """An import through one would hide a cycle from the two tests above."""
    graph = import_graph(PACKAGE)
    assert set().union(*graph.values()) <= graph.keys()


def graph_of(folder, sources):
    for name, text in sources.items():
        file = folder / "top" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return import_graph(folder / "top")


@pytest.mark.parametrize(
    "back",
    [
        "from .a import x",
        "from . import a",
        "import top.a",
        "def f():\n    from top.a import x",
        "if TYPE_CHECKING:\n    from .a import x",
    ],
)
def test_a_cycle_of_modules_is_found(tmp_path, back):
    graph = graph_of(tmp_path, {"a.py": "from .b import y", "b.py": back})
    assert find_cycle(graph) == {"top.a", "top.b"}


def test_a_cycle_of_packages_is_found_where_the_modules_have_none(tmp_path):
    sources = {"p/a.py": "from ..q.b import x", "q/b.py": "from ..p import c", "p/c.py": ""}
    graph = graph_of(tmp_path, sources)
    assert find_cycle(graph) is None
    assert find_cycle(package_graph(graph)) == {"top.p", "top.q"}


@pytest.mark.parametrize(("old", "new"), MOVED.items())
def test_an_earlier_path_gives_the_moved_module(old, new):
    module = importlib.import_module(f"ferrule.{old}")
    assert module is importlib.import_module(f"ferrule.{new}")
    assert module is pkgutil.resolve_name(f"ferrule:{old}")
    assert module.__spec__.name == module.__name__ == f"ferrule.{new}"


@pytest.mark.parametrize(
    "program",
    [
        "import ferrule; ferrule.vm.VirtualMachine, ferrule.errors.Error",
        "import ferrule.vm; assert ferrule.vm.VirtualMachine is ferrule.VirtualMachine",
        "from ferrule.compiler import DEFAULT_TARGET",
        "from ferrule import reference; reference.load_onnx",
        "from ferrule.c7x import board; board.BoardMachine",
        "import ferrule; ferrule.ir.handles.Module, ferrule.ir.buffers.Buffer",
    ],
)
def test_an_earlier_path_works_as_the_first_import(program):
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True)


def test_a_pickle_that_names_an_earlier_path_loads():
    assert pickle.loads(b"cferrule.artifact\nArtifact\n.") is ferrule.Artifact


def test_a_path_that_never_existed_is_not_found():
    with pytest.raises(ModuleNotFoundError, match=r"ferrule\.nowhere"):
        importlib.import_module("ferrule.nowhere")


def test_importing_the_package_loads_nothing_slow():
    program = "import sys, ferrule; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "onnx", "ferrule._native"} & set(loaded)
