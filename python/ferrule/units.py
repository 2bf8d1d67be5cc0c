"""Byte counts and large numbers, as people write them."""

from . import _native


def parse_bytes(text: str) -> int:
    """Reads `4096`, `512K`, `512KiB` or `1.5MB`, in powers of 1024, or raises ValueError."""
    return _native.parse_size(text.encode(errors="backslashreplace").decode())


def format_bytes(count: int) -> str:
    return _native.format_bytes(count)


def format_count(count: float) -> str:
    return _native.format_count(count)


def format_seconds(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3f} ms" if seconds >= 1e-4 else f"{seconds * 1e6:.2f} us"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
