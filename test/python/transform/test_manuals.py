"""Runs the sessions of the tutorial and of the manual, and compares what they print."""

import doctest
import re
import shlex
import shutil

import pytest

from build_tree import ROOT
from ferrule.cli import main

EXAMPLE = ROOT / "examples" / "digits"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture
def in_example(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "digits"))
    monkeypatch.syspath_prepend(tmp_path / "digits")


@pytest.mark.parametrize("page", ["tutorial.md", "python-passes.md"])
def test_python_sessions(page, in_example):
    session = "\n".join(blocks(page, "pycon"))
    if page == "tutorial.md":
        # The numbers in the names of values depend on the passes before.
        session = re.sub(r"(%[a-z_]*)\d+", r"\1...", session)
    test = doctest.DocTestParser().get_doctest(session, {}, page, page, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert (failed, attempted > 0) == (0, True)


def test_the_tutorial_shows_the_whole_pass():
    (shown,) = blocks("tutorial.md", "python")
    assert shown == (EXAMPLE / "clamp.py").read_text()
    assert shown.count("\n") < 30


def test_the_tutorials_commands(in_example, capsys):
    for entry in re.split(r"^\$ ferrule ", "".join(blocks("tutorial.md", "console")), flags=re.M)[
        1:
    ]:
        line, *shown = entry.strip().split("\n")
        assert main(shlex.split(line)) == line.startswith("bisect")
        assert set(shown) <= set(capsys.readouterr().out.split("\n"))
