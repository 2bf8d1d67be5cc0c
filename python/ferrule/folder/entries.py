"""The manifest and the files of each entry point, in a folder that has several."""

from pathlib import PurePath
from typing import Any

MAIN = "main"
"""The name of a folder's only entry point."""


def entry_manifests(manifest: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """For each entry point, a manifest like that of a folder which has no other."""
    if "entries" not in manifest:
        return {MAIN: manifest}
    return {
        entry["entry"]: manifest | entry | {"memory": manifest["memory"] | entry["memory"]}
        for entry in manifest["entries"]
    }


def own_name(manifest: dict[str, Any], name: str) -> str:
    """An entry point's form of a name that each has: `lib0_encode.c` for `lib0.c`."""
    if "entry" not in manifest:
        return name
    return f"{PurePath(name).stem}_{manifest['entry']}{PurePath(name).suffix}"
