"""Carries each PyTorch operation's file, line and module path into its ONNX nodes."""

import ast
import re
from collections.abc import Iterator
from pathlib import PurePath

import onnx_ir as ir

FILE = "ferrule.file"
LINE = "ferrule.line"
MODULE = "ferrule.module"
_NAME = "ferrule.name"

_FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in ', re.MULTILINE)
_FRAMEWORK_PACKAGES = ("torch", "torchao")
_FRAMEWORK_FOLDERS = re.compile(r"/torch/(nn|fx|export|ao|utils|_\w+)/")
_QDQ_SUFFIXES = {"QuantizeLinear": "quantize", "DequantizeLinear": "dequantize"}


def annotate(model: ir.Model) -> None:
    """Gives a location to each node that has none yet."""
    nodes = list(model.graph.all_nodes())
    for node in nodes:
        if MODULE not in node.metadata_props:
            _read_exporter_metadata(node)
    # What the user did not write, such as Q and DQ, belongs to the operation whose result it
    # takes; on a weight or an input, to the one that it feeds.
    for node in nodes:
        _inherit(node, (value.producer() for value in node.inputs[:1] if value is not None))
    for node in reversed(nodes):
        _inherit(node, iter(node.successors()))


def annotate_boundary(model: ir.Model) -> None:
    """The copy of an input belongs to the first line that reads it, and of an output to its own."""
    readers = [(value, value.consumers()) for value in model.graph.inputs]
    for value, nodes in (*readers, *((v, [v.producer()]) for v in model.graph.outputs)):
        if node := next((n for n in nodes if n is not None and FILE in n.metadata_props), None):
            value.metadata_props.update({key: node.metadata_props[key] for key in (FILE, LINE)})


def name_nodes(model: ir.Model) -> None:
    """Names nodes after their modules (`layer1.0.conv1`, `layer1.0.add`), and tidies metadata."""
    taken: set[str] = set()
    # An operation may become several nodes. The plain name goes to the one that does its work.
    for node in sorted(model.graph.all_nodes(), key=lambda node: node.op_type == "Transpose"):
        stem = node.metadata_props.get(_NAME) or node.op_type.lower()
        if node.op_type in _QDQ_SUFFIXES:
            stem = f"{stem}.{_QDQ_SUFFIXES[node.op_type]}"
        name, count = stem, 0
        while name in taken:
            count += 1
            name = f"{stem}@{count}"
        taken.add(name)
        node.name = name
        for key in set(node.metadata_props) - {FILE, LINE, MODULE}:
            del node.metadata_props[key]


def users_frame(stack_trace: str) -> tuple[str, str] | None:
    """The file and line of the innermost frame that is not PyTorch's own."""
    for file, line in reversed(_FRAME.findall(stack_trace)):
        if not _is_framework(file):
            return file, line
    return None


def _is_framework(file: str) -> bool:
    # A .pt2 file may come from another machine, so where PyTorch is installed here says nothing.
    path = PurePath(file.replace("\\", "/"))
    installed = any(
        folder.endswith("-packages") and package in _FRAMEWORK_PACKAGES
        for folder, package in zip(path.parts, path.parts[1:], strict=False)
    )
    generated = file.startswith("<eval_with_key>")
    return installed or generated or bool(_FRAMEWORK_FOLDERS.search(path.as_posix()))


def _read_exporter_metadata(node: ir.Node) -> None:
    metadata = node.metadata_props
    # Both lists run from the root module to the operation itself.
    scopes = ast.literal_eval(metadata.get("pkg.torch.onnx.name_scopes", "[]"))
    classes = ast.literal_eval(metadata.get("pkg.torch.onnx.class_hierarchy", "[]"))
    if not classes or classes[-1].startswith("quantized_decomposed.") or node.op_type == "Constant":
        return
    module = scopes[-2] if len(scopes) > 1 else ""
    operation = re.sub(r"^\w+\.|\.\w+$", "", classes[-1]).strip("_")
    is_layer = bool(module) and classes[-2].startswith("torch.nn.")
    metadata[MODULE] = module
    metadata[_NAME] = module if is_layer else ".".join(filter(None, (module, operation)))
    if frame := users_frame(metadata.get("pkg.torch.onnx.stack_trace", "")):
        metadata[FILE], metadata[LINE] = frame


def _inherit(node: ir.Node, neighbours: Iterator[ir.Node | None]) -> None:
    if MODULE in node.metadata_props:
        return
    for neighbour in neighbours:
        if neighbour is not None and MODULE in neighbour.metadata_props:
            for key in (FILE, LINE, MODULE, _NAME):
                if key in neighbour.metadata_props:
                    node.metadata_props[key] = neighbour.metadata_props[key]
            return
