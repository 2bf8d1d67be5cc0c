"""Finds the programs and test-only libraries in this checkout's build folder."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"


def built(name):
    if not (BUILD / name).exists():
        pytest.skip(f"needs build/{name}")
    return BUILD / name


def cmake_setting(name):
    return re.search(rf"^{name}:\w+=(.*)$", built("CMakeCache.txt").read_text(), re.MULTILINE)[1]
