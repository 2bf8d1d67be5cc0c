"""Reads what TI's compiler made of each loop, from the comments of its assembly."""

import re
from typing import Any

FILE = "pipelining.txt"
_FUNCTION = re.compile(r"^static FR_\w+ \w+ (\w+)\((.*?)^}$", re.MULTILINE | re.DOTALL)

Loop = dict[str, Any]


def loops_by_function(comments: str) -> dict[str, list[Loop]]:
    """A loop has `ii`, the cycles between two iterations, or else `reason`; and perhaps `line`."""
    functions: dict[str, list[Loop]] = {}
    loops: list[Loop] = []
    for text in comments.splitlines():
        if name := re.search(r"FUNCTION NAME: *(\w+)", text):
            loops = functions.setdefault(name[1], [])
        elif "SOFTWARE PIPELINE INFO" in text:
            loops.append({})
        elif not loops:
            continue
        elif line := re.search(r"Loop source line *: *(\d+)", text):
            loops[-1]["line"] = int(line[1])
        elif found := re.search(r"ii = *(\d+) +Schedule found", text):
            loops[-1].pop("reason", None)
            loops[-1]["ii"] = int(found[1])
        elif "ii" not in loops[-1] and (why := re.search(r"(?:loop:|ii = *\d+) +(.*\S)", text)):
            loops[-1].setdefault("reason", why[1])
    return functions


def record_loops(manifest: dict[str, Any], comments: str, code: str) -> None:
    """Gives each layer the `loops` of its function, and of the tiles that it calls."""
    found = loops_by_function(comments)
    bodies = dict(_FUNCTION.findall(code))
    for layer in manifest["layers"]:
        called = dict.fromkeys(re.findall(r"(\w+)\(", bodies.get(layer["function"], "")))
        layer["loops"] = [x for name in (layer["function"], *called) for x in found.get(name, ())]
        # A loop around firmware calls has nothing to gain.
        reasons = dict.fromkeys(x["reason"] for x in layer["loops"] if "reason" in x)
        if not layer["offloaded"]:
            layer["slow"] += [f"cl7x did not pipeline a loop: {reason}" for reason in reasons]
