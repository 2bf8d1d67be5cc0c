import re
import subprocess
from pathlib import Path

from mutation import importer

PAGE = Path(__file__).parents[2] / "docs/operators.md"


def test_the_page_lists_exactly_the_supported_operators():
    section = PAGE.read_text().split("## Supported")[1].split("## ")[0]
    listed = set(re.findall(r"^\| `([\w.]+)` \|", section, re.MULTILINE))
    table = subprocess.check_output([importer(), "--list-operators"], text=True)
    assert listed == set(table.split())
