"""Output folders that are kept under a hash of all that went into them."""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .. import _native
from ..errors import CompileError, FolderError, LoadError
from ..folder.artifact import Artifact
from ..host.environment import discard, log, make_folder
from .source import Source
from .staging import staged

_PACKAGE = Path(__file__).parent.parent
_CHECKSUMS = "checksums"


def cached(
    cache: object,
    source: Source,
    settings: Mapping[str, Any],
    build: Callable[[Path], object],
    output_dir: str | os.PathLike[str] | None,
) -> Artifact:
    """The cache's folder for this compile, which `build` writes if need be, or a copy of it."""
    root = _root(cache)
    entry = root / _key(source, settings)
    if _is_whole(entry):
        log.debug("Found in the cache: %s", entry)
    else:
        try:
            _add(entry, build)
        except OSError as error:
            raise FolderError(f"{root}: cannot write the cache: {error.strerror}") from None
    if output_dir is None:
        return Artifact.load(entry)
    with staged(Path(output_dir)) as staging:
        shutil.copytree(
            entry, staging, ignore=shutil.ignore_patterns(_CHECKSUMS), dirs_exist_ok=True
        )
    return Artifact.load(Path(output_dir).absolute())


def _root(cache: object) -> Path:
    if cache is True:
        return Path(
            os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ferrule"
        ).absolute()
    if not isinstance(cache, str | os.PathLike):
        raise CompileError(f"cache must be True or a folder, not {type(cache).__name__}")
    return Path(cache).expanduser().absolute()


def _add(entry: Path, build: Callable[[Path], object]) -> None:
    """An entry appears in one step. Of two processes that make the same one, the first wins."""
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    holder = make_folder(".new-", entry.parent)
    try:
        build(holder / "new")
        (holder / "new" / _CHECKSUMS).write_text(_checksums(holder / "new"))
        if entry.exists() and not _is_whole(entry):
            entry.rename(holder / "damaged")
        (holder / "new").rename(entry)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
    finally:
        discard(holder)


def _checksums(folder: Path) -> str:
    return " ".join(_digest(folder / name) for name in Artifact.load(folder).manifest["files"])


def _is_whole(entry: Path) -> bool:
    try:
        return (entry / _CHECKSUMS).read_bytes() == _checksums(entry).encode()
    except (LoadError, OSError):
        return False


def _key(source: Source, settings: Mapping[str, Any]) -> str:
    # A version number does not tell one build of a checkout from the next.
    own = [
        Path(_native.__file__),
        *sorted(_PACKAGE.glob("c_build/*.py")),
        *sorted(_PACKAGE.glob("programs/*")),
    ]
    builds = [(file.stat().st_size, file.stat().st_mtime_ns) for file in own]
    described = [_native.__version__, builds, source.label, settings, list(_contents(source))]
    return hashlib.sha256(json.dumps(described, default=_plain).encode()).hexdigest()


def _plain(value: Any) -> Any:
    """An option's value in JSON's terms. An array's repr would leave out most of its elements."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return _digest(Path(value))
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return [str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
    return repr(value)


def _digest(file: Path) -> str:
    """What cannot be read is for the compile to report, so no entry gets this key."""
    if not file.is_file() or not os.access(file, os.R_OK):
        return "unreadable"
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _contents(source: Source) -> Iterator[str]:
    for name, entry in source.entries.items():
        yield from (name, *_contents(entry))
    if source.path is None:
        yield hashlib.sha256(source.serialised()).hexdigest()
        return
    yield _digest(source.path)
    for name in sorted(_external_files(source.path)):
        yield _digest(source.path.parent / name)


def _external_files(path: Path) -> set[str]:
    import onnx
    from google.protobuf.message import DecodeError, Message

    def within(message: Message) -> Iterator[str]:
        if isinstance(message, onnx.TensorProto):
            yield from (entry.value for entry in message.external_data if entry.key == "location")
            return
        for field, value in message.ListFields():
            if field.message_type:
                for part in [value] if isinstance(value, Message) else value:
                    yield from within(part)

    try:
        return set(within(onnx.load(path, format="protobuf", load_external_data=False)))
    except DecodeError:  # It is in another format.
        return set()
