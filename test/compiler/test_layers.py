"""The folders of compiler/ include one another only as its CMakeLists.txt says."""

import re
import shutil

import pytest

from build_tree import ROOT

COMPILER = ROOT / "compiler"


def layers(compiler):
    """For each folder, those that it may include. One that is used must be declared earlier."""
    allowed = {}
    listing = (compiler / "CMakeLists.txt").read_text()
    for folder, used in re.findall(r"^ferrule_stage\((\S+)(?: USES ([^)]*))?\)", listing, re.M):
        allowed[folder] = {folder}.union(*(allowed[other] for other in used.split()))
    return allowed


def violations(compiler):
    allowed = layers(compiler)

    def layer_of(path):
        return max((f for f in allowed if path.startswith(f"{f}/")), key=len, default=None)

    found = []
    for file in sorted(compiler.glob("*/**/*")):
        if file.suffix not in (".h", ".cpp", ".td"):
            continue
        name = str(file.relative_to(compiler))
        if layer_of(name) is None:
            found.append(f"{name} is in no layer")
            continue
        for header in re.findall(r'^#? *include "(.*)"', file.read_text(), re.M):
            if header.startswith(".") or layer_of(header) not in {None, *allowed[layer_of(name)]}:
                found.append(f"{name} includes {header}")
    return found


def test_no_include_goes_against_the_layers():
    assert violations(COMPILER) == []


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("ir/New.cpp", "analysis/Sizes.h"),
        ("graph/fold/New.h", "loop/support/View.h"),
        ("loop/tile/New.cpp", "loop/dma/Transfers.h"),
        ("emit/New.cpp", "target/c7x/Passes.h"),
        ("import/build/New.cpp", "../onnx/Node.h"),
        ("target/New.td", "graph/fold/Passes.td"),
    ],
)
def test_a_planted_include_is_found(tmp_path, file, header):
    copy = shutil.copytree(COMPILER, tmp_path / "compiler")
    (copy / file).write_text(f'{"#" * (not file.endswith(".td"))}include "{header}"\n')
    assert f"{file} includes {header}" in violations(copy)


def test_only_the_target_folder_names_the_firmwares_library_or_exports():
    header = (ROOT / "include" / "c7x" / "ferrule_firmware.h").read_text()
    exports = re.findall(r"^FR_FIRMWARE .*?(\w+)\(", header, re.M)
    assert "tvm_dsp_dma_copy" in exports
    names = "|".join(["mmalib(?!=1)", *exports])  # The command's help may spell the attribute.
    naming = {
        file.relative_to(COMPILER).parts[0]
        for file in COMPILER.rglob("*.*")
        if re.search(names, file.read_text(), re.I)
    }
    assert naming == {"target"}
