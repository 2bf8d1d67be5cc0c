"""Carries each PyTorch operation's file, line and module path into its ONNX nodes."""

import functools
import re
import sysconfig
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from .onnx_graph import Body, Node, Place

FILE = "ferrule.file"
LINE = "ferrule.line"
MODULE = "ferrule.module"

_FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in ', re.MULTILINE)
_FRAMEWORK_PACKAGES = ("torch", "torchao")
_FRAMEWORK_FOLDERS = re.compile(r"/torch/(nn|fx|export|ao|utils|_\w+)/")
_FRONT_END = PurePath(__file__).parent
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_QDQ_SUFFIXES = {"QuantizeLinear": "quantize", "DequantizeLinear": "dequantize"}
_PREPARATIONS = {"Cast", "Concat", "Gather", "Reshape", "Shape", "Slice", "Transpose", "Unsqueeze"}


def place_of(node: Any) -> Place | None:
    """None for what the user did not write, such as a quantise."""
    if getattr(node.target, "namespace", "") == "quantized_decomposed":
        return None
    module, kind = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
    # That is export's placeholder, on the nodes that its own passes add.
    module = "" if module == "_empty_nn_module_stack_from_metadata_hook" else module
    operation = getattr(node.target, "__name__", "").partition(".")[0].strip("_")
    is_layer = bool(module) and str(kind).startswith("torch.nn.")
    name = module if is_layer else ".".join(filter(None, (module, operation)))
    return Place(name, module, users_frame(node.meta.get("stack_trace") or ""))


def metadata(place: Place | None) -> dict[str, str]:
    if place is None:
        return {}
    return {MODULE: place.module} | dict(zip((FILE, LINE), place.frame or (), strict=False))


def fill_in_places(body: Body) -> None:
    """A node with no place belongs to the one whose result it takes, or else to one it feeds."""
    nodes = list(body.all_nodes())
    producers = {name: node for node in nodes for name in node.outputs}
    for node in nodes:
        _inherit(node, (producers[name] for name in node.inputs[:1] if name in producers))
    first_reader: dict[str, Node] = {}
    for node in reversed(nodes):
        _inherit(node, (first_reader[name] for name in node.outputs if name in first_reader))
        first_reader |= dict.fromkeys(node.inputs, node)


def _inherit(node: Node, neighbours: Iterable[Node]) -> None:
    node.place = node.place or next((other.place for other in neighbours if other.place), None)


def name_nodes(body: Body) -> None:
    """Names nodes after their modules: `layer1.0.conv1`, `layer1.0.add`."""
    # An operation may become several nodes. The plain name goes to one that does its work.
    counts: Counter[str] = Counter()
    for node in sorted(body.all_nodes(), key=lambda node: node.operator in _PREPARATIONS):
        stem = node.place.name if node.place else node.operator.lower()
        if node.operator in _QDQ_SUFFIXES:
            stem = f"{stem}.{_QDQ_SUFFIXES[node.operator]}"
        node.name = f"{stem}@{counts[stem]}" if counts[stem] else stem
        counts[stem] += 1


def users_frame(stack_trace: str) -> tuple[str, str] | None:
    """The file and line of the innermost frame that is not PyTorch's own."""
    for file, line in reversed(_FRAME.findall(stack_trace)):
        if not is_framework(file):
            return file, line
    return None


@functools.cache
def is_users(file: str) -> bool:
    """For a frame of this process."""
    is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
    return not (is_standard or file.startswith(("<frozen", "<string>")) or is_framework(file))


def is_framework(file: str) -> bool:
    # A .pt2 file may come from another machine, so where PyTorch is installed here says nothing.
    path = PurePath(file.replace("\\", "/"))
    installed = any(
        folder.endswith("-packages") and package in _FRAMEWORK_PACKAGES
        for folder, package in zip(path.parts, path.parts[1:], strict=False)
    )
    generated = file.startswith("<eval_with_key>")
    is_ours = path.parent == _FRONT_END
    return installed or generated or is_ours or bool(_FRAMEWORK_FOLDERS.search(path.as_posix()))
