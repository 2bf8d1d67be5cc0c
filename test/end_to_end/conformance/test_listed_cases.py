"""The conformance tests can fail."""

from pathlib import Path

import onnx
import pytest

from listed_cases import PARTS, check_names, check_results, operators


@pytest.mark.parametrize(
    "verdict", [operators.REFUSED, operators.DISPUTED, operators.WRONG, operators.CRASHED]
)
def test_a_listed_case_must_pass(verdict):
    with pytest.raises(AssertionError, match=f"lost: {verdict}: why"):
        check_results({"kept": (operators.FIXED, ""), "lost": (verdict, "why")}, {"kept", "lost"})


@pytest.mark.parametrize("verdict", [operators.WRONG, operators.CRASHED])
def test_any_other_case_may_be_refused_but_not_wrong(verdict):
    check_results({"other": (operators.REFUSED, "why")}, set())
    with pytest.raises(AssertionError, match=f"other: {verdict}"):
        check_results({"other": (verdict, "why")}, set())


def test_a_new_pass_asks_for_the_list_to_be_written():
    with pytest.warns(UserWarning, match="gained pass but are not listed.*--write-list"):
        check_results({"gained": (operators.PASSED, "")}, set())


def test_only_another_version_may_lack_cases_and_only_a_few():
    listed = {f"case{number}" for number in range(100)}
    with pytest.raises(AssertionError, match="lacks case7;"):
        check_names(listed - {"case7"}, listed, onnx.__version__)
    with pytest.warns(UserWarning, match="lacks case7;"):
        check_names(listed - {"case7"}, listed, "1.0")
    with pytest.raises(AssertionError):
        check_names({"case7"}, listed, "1.0")


def test_each_part_has_its_file():
    for number in range(1, PARTS + 1):
        text = Path(__file__).with_name(f"test_conformance_{number}.py").read_text()
        assert f"check_part({number}," in text
