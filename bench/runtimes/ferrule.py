"""Ferrule, through its Python package."""

import hashlib
from pathlib import Path

import ferrule
from bench.runtimes import Job, Model

VERSION = ferrule.__version__
CODE = ("lib0.out",)


def fingerprint() -> str:
    """Changes with any file of the package: the version does not, while one works on it."""
    digest = hashlib.sha256()
    for file in sorted({*Path(ferrule.__file__).parent.rglob("*"), Path(ferrule._native.__file__)}):
        if file.is_file() and file.suffix != ".pyc":
            digest.update(f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}".encode())
    return digest.hexdigest()


def build(job: Job) -> None:
    ferrule.compile(job.file, f"c_static -mcpu={job.mcpu}", Path(job.folder, "out"))


def load(job: Job) -> Model:
    return ferrule.VirtualMachine(Path(job.folder, "out"), job.threads)["main"]
