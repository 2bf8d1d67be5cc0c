"""An output folder is replaced whole or not at all, and only if it is ours."""

import os
from pathlib import Path

import pytest

import ferrule


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "files",
    [{"notes.txt": "mine"}, {"lib0.c": "mine"}, {"manifest.json": '{"format": 1, "layers": []}'}],
)
def test_a_folder_that_is_not_ours_is_left_alone(tiny, tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    before = contents(tmp_path)
    with pytest.raises(ferrule.FolderError, match="refusing to overwrite"):
        ferrule.compile(tiny, output_dir=tmp_path)
    assert contents(tmp_path) == before


def test_a_file_is_no_output_folder(tiny, tmp_path):
    (tmp_path / "file").write_text("mine")
    for destination in ("file", "file/inside"):
        with pytest.raises(ferrule.FolderError, match=destination):
            ferrule.compile(tiny, output_dir=tmp_path / destination)
    assert (tmp_path / "file").read_text() == "mine"


def test_a_failure_at_any_stage_leaves_the_old_output(tiny, cnn_copy, tmp_path, monkeypatch):
    before = contents(tmp_path)
    for options in ({"shapes": "x=9x9x9"}, {"max_flash": 1000}):
        with pytest.raises(ferrule.CompileError):
            ferrule.compile(tiny, output_dir=cnn_copy.path, **options)
    monkeypatch.setenv("CC", "cc -Wl,--no-such-option")
    with pytest.raises(ferrule.ToolchainError):
        ferrule.compile(tiny, output_dir=cnn_copy.path)
    assert contents(tmp_path) == before
    assert list(tmp_path.iterdir()) == [cnn_copy.path]


@pytest.mark.parametrize("users_files", [[], ["main.c", "build/main.o"]])
def test_compiling_again_drops_our_stale_files_and_keeps_the_users(tiny, tmp_path, users_files):
    folder = tmp_path / "out"
    ferrule.compile(tiny, output_dir=folder, embed_weights=True)
    for name in users_files:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("mine")
    artifact = ferrule.compile(tiny, output_dir=folder, name="renamed")
    assert "lib1.c" not in artifact.manifest["files"]
    assert set(contents(folder)) == {folder / n for n in artifact.manifest["files"] + users_files}
    assert "renamed_run" in (folder / "lib0.h").read_text()
    assert list(tmp_path.iterdir()) == [folder]


def test_a_users_file_is_not_overwritten_by_a_new_one_of_ours(tiny, cnn_copy):
    (cnn_copy.path / "lib1.c").write_text("mine")
    before = contents(cnn_copy.path)
    with pytest.raises(ferrule.FolderError, match=r"lib1\.c"):
        ferrule.compile(tiny, output_dir=cnn_copy.path, embed_weights=True)
    assert contents(cnn_copy.path) == before


def test_the_working_directory_and_a_link_stay_what_they_are(tiny, tmp_path, monkeypatch):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    ferrule.compile(tiny, output_dir=tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    monkeypatch.chdir(tmp_path / "real")
    artifact = ferrule.compile(tiny, output_dir=".", name="here")
    assert {path.name for path in Path().iterdir()} == set(artifact.manifest["files"])
    assert "here_run" in Path("lib0.h").read_text()


def test_a_new_folder_follows_the_umask(tiny, tmp_path):
    previous = os.umask(0o027)
    try:
        ferrule.compile(tiny, output_dir=tmp_path / "out")
    finally:
        os.umask(previous)
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o750


def test_keep_temp_keeps_the_c_of_a_failed_compile(tiny, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("FERRULE_KEEP_TEMP", "1")
    with pytest.raises(ferrule.BudgetError):
        ferrule.compile(tiny, output_dir=tmp_path / "out", max_flash=1)
    (kept,) = tmp_path.iterdir()
    assert list(kept.rglob("lib0.c"))
    assert str(kept) in caplog.text
    monkeypatch.delenv("FERRULE_KEEP_TEMP")
    ferrule.compile(tiny, output_dir=tmp_path / "out")
    assert kept.exists()


def test_a_staging_folder_of_the_first_release_is_removed_only_when_it_is_old(tiny, tmp_path):
    young, old = (tmp_path / f".ferrule-staging-{name}" for name in ("abcd1234", "efgh5678"))
    for folder in (young, old):
        (folder / "output").mkdir(parents=True)
    os.utime(old, (0, 0))
    ferrule.compile(tiny, "c_static -mcpu=generic", tmp_path / "out")
    assert (young.exists(), old.exists()) == (True, False)
