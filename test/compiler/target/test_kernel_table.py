"""The kernel table and the kernels' headers describe the same functions."""

import re

from build_tree import ROOT


def test_each_kernel_has_one_row_with_its_arguments():
    table = (ROOT / "compiler" / "target" / "Kernels.cpp").read_text()
    rows = re.findall(r'\.name = "(\w+)".*?\.arguments = {(.*?)}', table, re.S)
    headers = "".join(file.read_text() for file in (ROOT / "kernels").rglob("*.h"))
    functions = re.findall(r"void (fr_tile_\w+)\(fr_tile t,(.*?)\)", headers, re.S)
    spelt = {"WeightZeroPoints": "zero_points", "InputScales": "input_scales"}
    assert len(rows) > 10
    # An instruction set may define a kernel in its own way, with the same parameters.
    assert sorted(
        (name, tuple(spelt.get(word, word.lower()) for word in arguments.split(", ")))
        for name, arguments in rows
    ) == sorted({(name, tuple(re.findall(r"\*(\w+)", text))) for name, text in functions})
