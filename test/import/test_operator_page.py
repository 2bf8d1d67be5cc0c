import re
import subprocess
from pathlib import Path

from mutation import importer

PAGE = Path(__file__).parents[2] / "docs/operators.md"


def test_the_page_lists_exactly_the_supported_operators():
    section = PAGE.read_text().split("## Supported")[1].split("## ")[0]
    listed = set()
    for row in re.findall(r"^\|.*", section, re.MULTILINE):
        domain = "com.microsoft." if "com.microsoft" in row else ""
        listed |= {domain + name for name in re.findall(r"`(\w+)`", row)}
    table = subprocess.check_output([importer(), "--list-operators"], text=True)
    assert listed == set(table.split())
