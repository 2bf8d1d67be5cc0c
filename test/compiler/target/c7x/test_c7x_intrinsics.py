"""The vector code for TI's compiler, on a stand-in for its header, against NumPy."""

import ctypes
import itertools
import subprocess
from pathlib import Path

import numpy as np
import pytest

from build_tree import ROOT
from running import require_tools

STAND_INS = Path(__file__).parent / "stand_ins"
INCLUDES = [ROOT / "include", ROOT / "kernels", ROOT / "kernels" / "c7x"]
CLANG = ["clang++-22", "-std=c++14", "-fwrapv", "-D__TI_COMPILER_VERSION__=5000001"]
CLANG += ["-isystem", STAND_INS, *(f"-I{folder}" for folder in INCLUDES)]


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    require_tools("clang++-22")
    path = tmp_path_factory.mktemp("vectors") / "vectors.so"
    subprocess.run([*CLANG, "-shared", "-fPIC", STAND_INS / "vectors.cpp", "-o", path], check=True)
    return ctypes.CDLL(str(path))


def call(function, *arguments):
    function(*(x.ctypes if isinstance(x, np.ndarray) else ctypes.c_ssize_t(x) for x in arguments))


def test_quotients_and_roots_are_those_of_ieee_754(vectors):
    random, limits = np.random.default_rng(0), np.finfo(np.float32)
    edges = [0, 1, 2, 3, 49, 1 + limits.eps, 2 - limits.eps, limits.max, limits.tiny]
    edges += [limits.smallest_subnormal, 3 * limits.smallest_subnormal, np.inf, np.nan, 0.1]
    edges = np.array(edges, np.float32)
    pairs = np.array(list(itertools.product([*edges, *-edges], repeat=2)), np.float32)
    any_bits = random.integers(0, 2**32, (20000, 2), np.uint32).view(np.float32)
    whole = random.integers(1, 4000, (8000, 2)).astype(np.float32)
    exact = np.stack([whole[:, 0] * whole[:, 1], whole[:, 1]], 1)
    squares = np.stack([whole[:, 0] ** 2, whole[:, 1]], 1)
    x, y = np.concatenate([pairs, any_bits, whole, exact, squares]).T.copy()
    quotients, roots = np.empty_like(x), np.empty_like(x)
    call(vectors.divide, x, y, quotients, roots, x.size)
    with np.errstate(all="ignore"):
        for ours, theirs in ((quotients, x / y), (roots, np.sqrt(x))):
            np.testing.assert_array_equal(ours, theirs)
            assert (np.signbit(ours) == np.signbit(theirs))[~np.isnan(theirs)].all()


@pytest.mark.parametrize(
    ("suffix", "stored", "lane"),
    [
        ("f32", "f4", "f4"),
        ("i32", "i4", "i4"),
        ("i16", "i2", "i4"),
        ("u16", "u2", "i4"),
        ("i8", "i1", "i4"),
        ("u8", "u1", "i4"),
        ("i16v", "i2", "i2"),
        ("i8v", "i1", "i1"),
    ],
)
def test_every_count_and_stride_moves_its_elements_and_no_others(vectors, suffix, stored, lane):
    width, is_narrow = 32 // np.dtype(lane).itemsize, suffix.endswith("v")
    source = np.random.default_rng(1).integers(-(2**31), 2**31, 200).astype(stored)
    reads, writes = ((1, 2, 3, 4), (1, 2, 4)) if is_narrow else ((1, 2, 3, 4, 5),) * 2
    for stride, to_stride, count in itertools.product(reads, writes, range(1, width + 1)):
        lanes, to = np.ones(width, lane), np.full(200, 77, stored)
        call(
            getattr(vectors, f"move_{suffix}"), source[1:], stride, count, lanes, to[1:], to_stride
        )
        picked, expected = source[1::stride][:count], np.full(200, 77, stored)
        expected[1::to_stride][:count] = picked
        assert lanes.tolist() == [*picked.tolist(), *[0] * (width - count)]
        np.testing.assert_array_equal(to, expected)


@pytest.mark.parametrize(
    ("body", "compiles"),
    [("__as_uint8(a + b)", True), ("(__uint8)a", False), ("__as_uint8(a / b)", False)],
)
def test_the_stand_in_refuses_a_cast_and_a_division(body, compiles):
    require_tools("clang++-22")
    code = f"#include <c7x.h>\n__uint8 f(__int8 a, __int8 b) {{ return {body}; }}"
    command = [*CLANG, "-fsyntax-only", "-xc++", "-"]
    assert (
        subprocess.run(command, input=code.encode(), capture_output=True).returncode == 0
    ) == compiles
