import re
import subprocess

from build_tree import ROOT
from mutation import importer

PAGE = ROOT / "docs/operators.md"


def test_the_page_lists_exactly_the_supported_operators():
    section = PAGE.read_text().split("## Supported")[1].split("## ")[0]
    listed = set(re.findall(r"`([\w.]+)` [(|] ?\d", section))
    table = subprocess.check_output([importer(), "--list-operators"], text=True)
    assert listed == set(table.split())
