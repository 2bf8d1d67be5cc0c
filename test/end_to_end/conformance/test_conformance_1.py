from listed_cases import check_part


def test_the_listed_cases_pass_and_none_is_wrong(tmp_path, monkeypatch):
    check_part(1, tmp_path, monkeypatch)
