"""An output folder and its manifest."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from .errors import LoadError

MANIFEST = "manifest.json"
LIBRARY = "lib0.out"
WEIGHTS = "weights.bin"
MANIFEST_FORMAT = 1

Manifest = dict[str, Any]

_REQUIRED_KEYS = ("name", "target", "inputs", "outputs", "memory", "layers", "files")


@dataclass(frozen=True)
class Artifact:
    """A compiled model: `path` is its output folder, `manifest` the content of manifest.json."""

    path: Path
    manifest: Manifest = field(repr=False)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Opens a folder that `ferrule.compile` wrote."""
        path = Path(folder)
        if not path.is_dir():
            problem = "is not a folder" if path.exists() else "no such folder"
            raise LoadError(f"{path}: {problem}; expected the output of `ferrule compile`")
        file = path / MANIFEST
        try:
            manifest = json.loads(file.read_bytes())
        except FileNotFoundError:
            raise LoadError(f"{path}: not a compiled model: it has no {MANIFEST}") from None
        except (OSError, ValueError) as error:
            raise LoadError(f"{file}: cannot be read: {error}") from None
        if not isinstance(manifest, dict) or manifest.get("generator") != "ferrule":
            raise LoadError(f"{file}: was not written by Ferrule")
        if manifest.get("format") != MANIFEST_FORMAT:
            raise LoadError(
                f"{file}: has format {manifest.get('format')}, and this version of Ferrule reads "
                f"format {MANIFEST_FORMAT}; compile the model again"
            )
        if missing := [key for key in _REQUIRED_KEYS if key not in manifest]:
            raise LoadError(f"{file}: is damaged: it lacks {', '.join(missing)}")
        return cls(path, manifest)

    def __fspath__(self) -> str:
        return str(self.path)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    text = json.dumps(manifest, indent=2, ensure_ascii=False)
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")
