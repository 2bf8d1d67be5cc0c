"""Standard streams that may be closed, full, or without a reader."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from ..errors import Error

_INPUT, _OUTPUT, _ERRORS = 0, 1, 2


class ReaderGone(BaseException):
    """Standard output is a pipe, and its reader wants no more."""


class _Stream:
    """Passes a stream's first failure to `on_failure`, and drops what is written after it."""

    def __init__(self, stream: TextIO, on_failure: Callable[[OSError], None]) -> None:
        self._stream, self._on_failure = stream, on_failure

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        # A model's names can hold what the terminal's encoding cannot.
        encoding = self._stream.encoding or "utf-8"
        self._attempt(
            self._stream.write, text.encode(encoding, "backslashreplace").decode(encoding)
        )
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, operation: Callable[..., object], *arguments: str) -> None:
        try:
            operation(*arguments)
        except OSError as error:
            # Python flushes the stream once more as it exits.
            _attach_null(self._stream.fileno(), os.O_WRONLY)
            self._on_failure(error)


def _attach_null(descriptor: int, mode: int) -> None:
    null = os.open(os.devnull, mode)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)


def _output_failed(error: OSError) -> None:
    if isinstance(error, BrokenPipeError):
        raise ReaderGone from None
    raise Error(f"standard output: cannot be written: {error.strerror}") from None


def _or_stand_in(stream: TextIO | None, descriptor: int, mode: int) -> TextIO:
    """The next file to be opened would take a closed stream's number, and all that is printed."""
    if stream is not None:
        return stream
    _attach_null(descriptor, mode)
    return os.fdopen(descriptor, "r" if descriptor == _INPUT else "w", closefd=False)


@contextlib.contextmanager
def guarded_streams() -> Iterator[None]:
    """Makes a failure of standard output an Error. One of standard error stops nothing."""
    _or_stand_in(sys.stdin, _INPUT, os.O_RDONLY)
    # Opened for reading, so that writing fails as it does on a closed stream.
    output: Any = _Stream(_or_stand_in(sys.stdout, _OUTPUT, os.O_RDONLY), _output_failed)
    errors: Any = _Stream(_or_stand_in(sys.stderr, _ERRORS, os.O_WRONLY), lambda error: None)
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        try:
            yield
        finally:
            errors.flush()
            # What a failed command had printed is worth no second message.
            with contextlib.suppress(Error, ReaderGone):
                output.flush()
