"""Runs the console sessions of docs/debugging.md, and looks for the output that they show."""

import re
import shlex
import shutil

import pytest

from build_tree import ROOT

SECTIONS = {
    section.partition("\n")[0]: "".join(re.findall(r"```console\n(.*?)```", section, re.DOTALL))
    for section in (ROOT / "docs" / "debugging.md").read_text().split("\n## ")
    if "```console" in section
}
FAULTS = {"A numerical mismatch": "shift-padding:body"}


@pytest.mark.parametrize("title", SECTIONS)
def test_section(command, float_model, quantised_model, tmp_path, title):
    shutil.copy(float_model, tmp_path)
    shutil.copy(quantised_model, tmp_path)
    for entry in re.split(r"^\$ ", SECTIONS[title], flags=re.MULTILINE)[1:]:
        line, *shown = entry.strip().split("\n")
        words = shlex.split(line)
        if words[0] == "cp":
            shutil.copy(tmp_path / words[1], tmp_path / words[2])
            continue
        start = words.index("ferrule")
        variables = dict(word.split("=") for word in words[:start])
        result = command(*words[start + 1 :], fault=FAULTS.get(title), **variables)
        output = result.stdout + result.stderr
        assert shown or result.returncode == 0, output
        for expected in shown:
            # The guide leaves parts out as "...", and its numbers depend on the processor.
            parts = (re.escape(" ".join(part.split())) for part in expected.split("..."))
            pattern = re.sub(r"\d+", r"\\d+", ".*".join(parts))
            assert re.search(pattern, re.sub(" +", " ", output)), f"{line}: {expected}\n{output}"
