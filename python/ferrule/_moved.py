"""Keeps the earlier import path of each module that has moved.

Both paths give the same module object, so classes, pickles and patches agree.
"""

import importlib
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False  # As `typing` has it, without the time that its import takes.
if TYPE_CHECKING:
    from types import ModuleType

MOVED = {
    "artifact": "folder.artifact",
    "boundary": "check.submodel",
    "budget": "driver.budget",
    "c7x.board": "runtime.board",
    "checking": "check.oracle",
    "compiler": "driver.compiler",
    "contract": "check.tolerances",
    "declaration": "folder.declaration",
    "element_types": "tensors.element_types",
    "emulation": "runtime.standalone",
    "environment": "host.environment",
    "footprint": "c_build.footprint",
    "forks": "host.forks",
    "inspection": "driver.inspection",
    "interface": "folder.interface",
    "ir.attributes": "editing.attributes",
    "ir.buffers": "editing.handles",
    "ir.builder": "editing.builder",
    "ir.equality": "editing.equality",
    "ir.handles": "editing.handles",
    "library": "c_build.library",
    "manifest": "folder.manifest",
    "module_math": "c_build.module_math",
    "output_file": "host.output_file",
    "peak": "runtime.peak",
    "processes": "host.processes",
    "quantization.per_layer": "check.per_layer",
    "reference": "check.frameworks",
    "schema": "folder.schema",
    "seal": "folder.seal",
    "shapes": "driver.shapes",
    "source": "driver.source",
    "staging": "driver.staging",
    "tensor_files": "tensors.files",
    "toolchain": "c_build.toolchain",
    "unrounded": "check.qdq",
    "vm": "runtime.vm",
}


class MovedModules:
    """A finder for `sys.meta_path`, and the loader of what it finds."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        if package != __package__ or inner not in MOVED:
            return None
        return ModuleSpec(name, self, origin=f"{package}.{MOVED[inner]}")  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> "ModuleType":
        module = importlib.import_module(str(spec.origin))
        spec.loader_state = module.__spec__
        return module

    def exec_module(self, module: "ModuleType") -> None:
        """Gives the module its own spec back, which the import system has just overwritten."""
        assert module.__spec__
        module.__spec__ = module.__spec__.loader_state


def moved_submodule(package: str, name: str) -> "ModuleType":
    """A `__getattr__` for a package whose import once brought in modules that have since moved."""
    path = f"{package}.{name}"
    if path.partition(".")[2] not in MOVED:
        raise AttributeError(f"module '{package}' has no attribute '{name}'")
    return importlib.import_module(path)
