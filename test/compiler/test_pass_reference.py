"""docs/passes.md says what the compiler does today."""

import runpy

import pytest

from build_tree import ROOT, built
from ferrule.transform import catalogue


@pytest.fixture(scope="module")
def pages():
    built("bin/ferrule-opt")
    return runpy.run_path(str(ROOT / "tools" / "pass_reference.py"))["pages"]()


def test_it_is_current(pages):
    assert set((ROOT / "docs" / "passes").glob("*.md")) <= set(pages)
    for file, text in pages.items():
        assert file.read_text() == text, "run `python tools/pass_reference.py`"


def test_each_factory_has_an_example_and_a_place(pages):
    sections = [section for text in pages.values() for section in text.split("\n## ")]
    factories = [
        n for n, f in vars(catalogue).items() if getattr(f, "__module__", "") == catalogue.__name__
    ]
    for name in factories:
        (section,) = (s for s in sections if f"`ferrule.transform.{name}`" in s)
        assert "```mlir" in section, name
        assert ("Only where you add it" in section) == (name == "ForceNarrowIndexToInt32"), name
