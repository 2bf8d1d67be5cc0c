"""However a process ends, its temporary output folders do not stay."""

import os
import subprocess
import sys

PRELUDE = """
import multiprocessing, os, signal, sys
import ferrule
def work(*_):
    from ferrule.host.environment import folder_until_exit
    folder = folder_until_exit()
    (folder / "lib0.c").touch()
    return folder
"""


def run(script, temporary):
    command = [sys.executable, "-c", PRELUDE + script]
    environment = os.environ | {"TMPDIR": str(temporary)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert not result.stderr
    return sorted(path.name for path in temporary.iterdir())


def test_the_folders_of_workers_last_as_long_as_their_parent(tmp_path):
    script = """
own, forks = work(), multiprocessing.get_context("fork")
with forks.Pool(2) as pool:
    handed_on = pool.map(work, range(4))
with forks.Pool(1) as pool:
    pool.apply(work)
assert all(folder.exists() for folder in (own, *handed_on))
"""
    assert run(script, tmp_path) == []


def test_a_parent_that_only_imports_the_package_clears_up_after_its_pool(tmp_path):
    script = """
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply(work)
assert "ferrule.host.environment" not in sys.modules
"""
    assert run(script, tmp_path) == []


def test_the_folders_of_a_killed_process_go_with_the_next_one(tmp_path):
    (tmp_path / "ferrule-mine").mkdir()
    assert len(run("work(), os.kill(os.getpid(), signal.SIGKILL)", tmp_path)) == 2
    assert run("work()", tmp_path) == ["ferrule-mine"]
