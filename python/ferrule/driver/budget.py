"""Fails a compile that needs more memory than the user has."""

from typing import Any

from ..errors import BudgetError
from ..folder.artifact import Manifest
from ..units import format_bytes

_SHOWN_TENSORS = 12


def check_arena(manifest: Manifest, limit: int | None, model: str) -> None:
    memory = manifest["memory"]
    unbounded = [dim["name"] for dim in manifest["dims"] if dim.get("unbounded")]
    if limit is not None and unbounded:
        raise BudgetError(
            f"{model}: dimension '{unbounded[0]}' has no bound, and so neither has the arena "
            "(--max-arena); give it one with --shape"
        )
    if limit is None or memory["arena_bytes"] <= limit:
        return
    peak = sorted(memory["peak"], key=lambda tensor: -tensor["bytes"])
    lines = [
        f"{model}: the arena needs {_exceeds(memory['arena_bytes'], limit)} (--max-arena). "
        "These tensors are live together at its peak:",
        *(f"  {tensor['bytes']:>10} bytes  {_name(tensor)}" for tensor in peak[:_SHOWN_TENSORS]),
    ]
    if rest := peak[_SHOWN_TENSORS:]:
        lines.append(f"  {sum(tensor['bytes'] for tensor in rest):>10} bytes  in {len(rest)} more")
    raise BudgetError("\n".join(lines))


def check_flash(manifest: Manifest, limit: int | None, model: str) -> None:
    """Before the code is built, the weights alone are held to the limit."""
    weights, code = manifest["memory"]["weights_bytes"], manifest["memory"].get("code_bytes")
    if limit is None or weights + (code or 0) <= limit:
        return
    parts = (
        "the weights alone take that"
        if code is None
        else f"the weights take {format_bytes(weights)} and the code {format_bytes(code)}"
    )
    raise BudgetError(
        f"{model}: flash needs {_exceeds(weights + (code or 0), limit)} (--max-flash): {parts}"
    )


def _name(tensor: dict[str, Any]) -> str:
    others = ", ".join(repr(source) for source in tensor["sources"] if source != tensor["layer"])
    role = "scratch" if tensor["scratch"] else "result"
    return f"{role} of {tensor['layer']!r}" + (f" (with {others})" if others else "")


def _exceeds(needed: int, limit: int) -> str:
    return f"{needed} bytes, {needed - limit} more than the limit of {limit}"
