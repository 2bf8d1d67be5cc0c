"""Byte counts and large numbers, as people write them."""

import re

_BYTE_SUFFIXES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def parse_bytes(text: str) -> int:
    """Reads `4096`, `512K`, `512KiB` or `1.5MB`. Every suffix is a power of 1024."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmg])i?)?b?", text.strip().lower())
    if not match:
        raise ValueError(f"'{text}' is not a size such as 65536, 512K or 2M")
    return int(float(match[1]) * _BYTE_SUFFIXES[match[2] or ""])


def format_bytes(count: int) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def format_count(count: float) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size:
            return f"{count / size:.2f} {unit}"
    return f"{count:.0f}"


def format_seconds(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3f} ms" if seconds >= 1e-4 else f"{seconds * 1e6:.2f} us"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
