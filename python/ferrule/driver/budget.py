"""Fails a compile that needs more memory than the user has, with a BudgetError."""

import json
import os
import sys

from .. import _native
from ..folder.artifact import Manifest


def check_arena(manifest: Manifest, limit: int | None, model: str) -> None:
    if limit is not None:
        _native.check_arena(json.dumps(manifest), int(min(limit, sys.maxsize)), os.fsencode(model))


def check_flash(manifest: Manifest, limit: int | None, model: str) -> None:
    """Before the code is built, the weights alone are held to the limit."""
    if limit is not None:
        _native.check_flash(json.dumps(manifest), int(min(limit, sys.maxsize)), os.fsencode(model))
