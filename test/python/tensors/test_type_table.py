"""The table of element types in Python agrees with the one in C++."""

import re

from build_tree import ROOT
from ferrule.tensors.type_table import BY_NAME


def test_both_tables_have_the_same_rows():
    abi = (ROOT / "include/ferrule_abi.h").read_text()
    table = (ROOT / "include/ferrule_element_types.h").read_text()
    codes = {name: int(code, 16) for name, code in re.findall(r"(FERRULE_\w+) = (0x\w+)", abi)}
    rows = re.findall(r'\{(FERRULE_\w+), "\w+", "(\w+)"', table)
    assert {f"FERRULE_{name.upper()}": codes[constant] for constant, name in rows} == codes
    assert {name: codes[constant] for constant, name in rows} == {
        name: row.abi_code for name, row in BY_NAME.items() if row.in_models
    }
