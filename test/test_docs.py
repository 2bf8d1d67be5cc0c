"""The manual's links and paths exist, and the architecture page shows today's IR."""

import re

import onnx
import pytest

import ferrule
from build_tree import ROOT
from ferrule import ir

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/README.md")]
ARCHITECTURE = (ROOT / "docs" / "architecture.md").read_text()
TARGET = re.findall(r"compiled for `(c_static .*?)`", ARCHITECTURE)[0]
MODEL = re.findall(r"```onnx\n(.*?)```", ARCHITECTURE, re.DOTALL)[0]
EXCERPTS = dict(re.findall(r"```(?:mlir|c)\n(.*?)\n(.*?)```", ARCHITECTURE, re.DOTALL))


def first_missing(excerpt, text):
    """The first piece of `excerpt` that does not follow the earlier ones in `text`."""
    text = " ".join(text.split())
    for piece in re.split(r"\.\.\.|\n", excerpt):
        if piece := " ".join(piece.split()):
            _, found, text = text.partition(piece)
            if not found:
                return piece
    return None


@pytest.mark.parametrize("heading", EXCERPTS)
def test_the_architecture_page_shows_real_ir(heading):
    model = onnx.parser.parse_model(MODEL)
    if heading == "// lib0.c":
        text = (ferrule.compile(model, TARGET).path / "lib0.c").read_text()
    else:
        text = str(ir.load(model, after=heading.removeprefix("// after "), target=TARGET))
    assert first_missing(EXCERPTS[heading], text) is None, f"update docs/architecture.md:\n{text}"


def test_a_stale_excerpt_is_found():
    assert first_missing("a ... c\n  d", "a b c d") is None
    assert first_missing("c ... a", "a b c") == "a"


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(
            r"(?<!\")\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)
        ):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_paths_of_the_source_tree_exist():
    folders = "bench|cmake|compiler|device|include|kernels|provenance|python|runtime|test|tools"
    missing = [
        f"{page.name}: {path}"
        for page in PAGES
        for path in re.findall(rf"(?<=[` ])(?:{folders})/[\w./-]*\w", page.read_text())
        if not (ROOT / path).exists()
    ]
    assert missing == []


def test_the_index_has_every_page():
    index = (ROOT / "README.md").read_text().partition("## Documentation")[2]
    assert [p.name for p in ROOT.glob("docs/*.md") if f"(docs/{p.name})" not in index] == []
