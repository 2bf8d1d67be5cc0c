"""One offline HTML page about a compiled model. page/ holds its markup, style and script."""

import base64
import hashlib
import json
import re
import statistics
from collections import defaultdict
from dataclasses import asdict
from importlib import resources
from pathlib import Path
from typing import Any

from ..errors import LoadError
from ..folder.artifact import LIBRARY, Artifact
from ..host.environment import log
from ..runtime.vm import VirtualMachine, runs_in_process
from .history import History
from .layout import lay_out
from .listing import Listing
from .sentences import describe
from .story import Storyteller

_MEASURING_SECONDS = 0.5
_FEWEST_RUNS, _MOST_RUNS = 9, 1000
_CONTEXT_LINES = 3


def render(artifact: Artifact, measure: bool = True) -> str:
    history = History(artifact)
    listing = Listing(artifact, history)
    storyteller = Storyteller(artifact, history, listing)
    count = len(history.layers)
    edges = [(a, b) for a, b in history.data["edges"] if a < b < count]
    data = history.data | {
        "manifest": artifact.manifest,
        "sentences": [[describe(history, m) for m in step.mutations] for step in history.steps],
        "stories": [
            [asdict(event) for event in storyteller.tell(sources, [index])]
            for index, sources in enumerate(history.layers)
        ],
        "graph": lay_out(count, edges),
        "seconds": _layer_seconds(artifact) if measure else None,
        "python": _python_lines(history),
        "c": {"file": listing.file.name, "lines": listing.lines, "sources": listing.sources},
        "functions": {name: lines.start for name, lines in listing.functions.items()},
    }
    folder = resources.files(__package__) / "page"
    script = (folder / "report.js").read_text(encoding="utf-8")
    parts = {
        "STYLE": (folder / "report.css").read_text(encoding="utf-8"),
        "SCRIPT": script,
        "HASH": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # With no `<` in it, nothing in a name can end the element that holds the data.
        "DATA": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    }
    template = (folder / "report.html").read_text(encoding="utf-8")
    return re.sub(r"@([A-Z]+)@", lambda match: parts[match[1]], template)


def _layer_seconds(artifact: Artifact) -> list[float] | None:
    """Only code that was compiled with -profile-layers=1 counts the time of its layers."""
    manifest = artifact.manifest
    if not (
        manifest["profile_layers"] and LIBRARY in manifest["files"] and runs_in_process(artifact)
    ):
        return None
    try:
        with VirtualMachine(artifact.path).like(artifact) as vm:
            inputs = vm.interface.random_inputs(0)
            first = max(vm.measure(inputs, 1).seconds[0], 1e-9)
            count = min(int(_MEASURING_SECONDS / first) + _FEWEST_RUNS, _MOST_RUNS)
            runs = [vm.measure(inputs, 1) for _ in range(count)]
    except LoadError as error:
        log.warning("the layers were not timed: %s", error)
        return None
    # A median for each layer, so that one interrupted run does not paint a layer as slow.
    ticks = [statistics.median(t) for t in zip(*(run.layer_ticks for run in runs), strict=True)]
    scale = min(run.seconds[0] / max(sum(run.layer_ticks), 1) for run in runs)
    return [median * scale for median in ticks] or None


def _python_lines(history: History) -> dict[str, Any]:
    """The lines around each source. A model can name any file, so only `.py` files are read."""
    cited = defaultdict(set)
    for source in history.sources:
        if source.file.endswith(".py"):
            cited[source.file].add(source.line)
    files = {}
    for name, numbers in cited.items():
        try:
            text = Path(name).read_text("utf-8", "replace") if Path(name).is_file() else ""
        except (OSError, ValueError):
            continue
        near = {n + d for n in numbers for d in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
        files[name] = {n: line for n, line in enumerate(text.split("\n"), 1) if text and n in near}
    return files
