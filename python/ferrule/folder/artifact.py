"""An output folder and its manifest."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ..errors import Error, LoadError
from .entries import entry_manifests, own_name
from .manifest import Manifest as Manifest
from .manifest import validate
from .schema import read_json

MANIFEST = "manifest.json"
LIBRARY = "lib0.out"
WEIGHTS = "weights.bin"
WEIGHTS_SCRIPT = "large_weights.ld"
MANIFEST_FORMAT = 1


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
        if not os.path.lexists(file):
            raise LoadError(f"{path}: not a compiled model: it has no {MANIFEST}")
        manifest = read_json(file)
        if not isinstance(manifest, dict) or manifest.get("generator") != "ferrule":
            raise LoadError(f"{file}: was not written by Ferrule")
        if manifest.get("format") != MANIFEST_FORMAT:
            raise LoadError(
                f"{file}: has format {manifest.get('format')!r}, and this version of Ferrule reads "
                f"format {MANIFEST_FORMAT}; compile the model again"
            )
        validate(file, manifest)
        return cls(path, manifest)

    @property
    def entry_points(self) -> list[str]:
        return list(entry_manifests(self.manifest))

    def entry(self, name: str | None = None) -> Self:
        """The folder, as if it held this entry point alone. The only one needs no name."""
        manifests = entry_manifests(self.manifest)
        if name is None:
            name = self.manifest.get("entry", next(iter(manifests)) * (len(manifests) == 1))
        if name not in manifests:
            problem = f"no function '{name}'" if name else "choose an entry point with --entry"
            listed = ", ".join(f"'{known}'" for known in manifests)
            raise Error(f"{self.path}: {problem}; the model has only {listed}")
        return replace(self, manifest=manifests[name])

    def file(self, name: str) -> Path:
        """The entry point's lib0.c, lib0.h, source_map.json or history.json."""
        return self.path / own_name(self.entry().manifest, name)

    def __fspath__(self) -> str:
        return str(self.path)
