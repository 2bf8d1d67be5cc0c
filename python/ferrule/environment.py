"""The environment variables that Ferrule reads, and the temporary folders that they govern."""

import atexit
import contextlib
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

log = logging.getLogger("ferrule")


def _is_set(*names: str) -> bool:
    return any(os.environ.get(name, "").lower() not in ("", "0", "false", "off") for name in names)


def keep_temp() -> bool:
    return _is_set("FERRULE_KEEP_TEMP", "DSP_KEEP_TEMP")


def configure_logging() -> None:
    """Sends the `ferrule` logger to standard error if the environment asks for it."""
    categories = log_categories()
    logs_driver = not categories or not {"all", "driver"}.isdisjoint(categories)
    if _is_set("FERRULE_LOG", "TVM_LOG_DEBUG") and logs_driver and not log.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("ferrule: [%(relativeCreated)6d ms] %(message)s"))
        log.addHandler(handler)
        log.setLevel(logging.DEBUG)


def log_categories() -> list[str]:
    """Those that the environment lists. `TVM.pass.some_pass` is read as `some-pass`."""
    value = os.environ.get("FERRULE_LOG") or os.environ.get("TVM_LOG_DEBUG", "")
    names = (part.strip().lower().replace("_", "-") for part in value.split(","))
    switches = ("", "0", "false", "off", "1", "true", "on")
    return [n.removeprefix("tvm.").removeprefix("pass.") for n in names if n not in switches]


def discard(folder: Path) -> None:
    """Removes a temporary folder, unless the user asked to keep them."""
    if not keep_temp():
        shutil.rmtree(folder, ignore_errors=True)
    elif folder.exists():
        log.warning("kept %s", folder)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="ferrule-"))
    try:
        yield folder
    finally:
        discard(folder)


def folder_until_exit() -> Path:
    """A temporary folder that lasts as long as this process, and outlives its forks."""
    folder = Path(tempfile.mkdtemp(prefix="ferrule-"))
    owner = os.getpid()
    atexit.register(lambda: discard(folder) if os.getpid() == owner else None)
    return folder
