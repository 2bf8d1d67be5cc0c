"""Turns the benchmark's results into the tables of docs/performance.md and the README's chart."""

from __future__ import annotations

import argparse
import json
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bench.markdown import DOCS, replace_section, table
from bench.models import TUNED
from bench.runtimes import RUNTIMES

RESULTS = Path(__file__).with_name("results.json")
_PRECISIONS = ("f32", "int8")
_COLOURS = {
    "ferrule": "#d95f02",
    "onnxruntime": "#52688f",
    "openvino": "#8fa6c4",
    "executorch": "#c4c9d0",
}

Case = dict[str, Any]


def speed_up(case: Case) -> float | None:
    """The fastest peer's median over Ferrule's."""
    medians = _medians(case)
    ours = medians.pop("ferrule", None)
    return min(medians.values()) / ours if ours and medians else None


def progress_line(case: Case) -> str:
    parts = [f"{name} {median * 1e3:.2f} ms" for name, median in _medians(case).items()]
    parts += [f"{n} FAILED ({r['error']})" for n, r in case["runtimes"].items() if "error" in r]
    if ratio := speed_up(case):
        parts.append(f"speed-up {ratio:.2f}")
    return f"{_title(case)}: {', '.join(parts)}"


def tables(results: dict[str, Any]) -> str:
    """All the figures, as Markdown."""
    versions = ", ".join(f"{RUNTIMES[n].title} {v}" for n, v in results["versions"].items())
    sections = [f"Measured on {results['machine']}. Versions: {versions}."]
    if peak := results["peak"]:
        rates = " and ".join(f"{rate / 1e9:.0f} GMAC/s in {name}" for name, rate in peak.items())
        sections[0] += f" One core peaks at {rates}."
    for threads in sorted({case["threads"] for case in results["cases"]}):
        for precision in _PRECISIONS:
            if cases := _select(results, precision, threads):
                sections += _latency(cases, peak.get(precision))
    for precision in _PRECISIONS:
        if cases := _select(results, precision, 1):
            sections += _footprint(cases)
    sections += _avx2(results["avx2"]) + _failures(results)
    return "\n\n".join(sections)


def publish(results: dict[str, Any]) -> None:
    replace_section(DOCS / "performance.md", "results", tables(results))
    draw_chart(results, DOCS / "benchmark.svg")


def draw_chart(results: dict[str, Any], path: Path) -> None:
    """One-thread speed as a multiple of the fastest peer's, so that all models share one axis."""
    from matplotlib import figure, rc_context

    chart = figure.Figure(figsize=(9, 5), layout="constrained")
    for axes, precision in zip(chart.subplots(1, 2, sharex=True), _PRECISIONS, strict=True):
        cases = [c for c in _select(results, precision, 1) if c["model"] in TUNED and speed_up(c)]
        for place, (name, colour) in enumerate(_COLOURS.items()):
            shown = [(row, _medians(c)) for row, c in enumerate(cases) if name in _medians(c)]
            bars = axes.barh(
                [row + (place - 1.5) * 0.22 for row, _ in shown],
                [min(t for n, t in m.items() if n != "ferrule") / m[name] for _, m in shown],
                height=0.22,
                color=colour,
                label=RUNTIMES[name].title,
            )
            axes.bar_label(bars, [f"{m[name] * 1e3:.3g} ms" for _, m in shown], padding=2, size=7)
        axes.set_yticks(range(len(cases)), [case["model"] for case in cases], size=9)
        axes.axvline(1, color="grey", linewidth=0.6, zorder=0)
        axes.set(title=f"{precision}, one thread", xlabel="speed (fastest peer = 1)", xmargin=0.18)
        axes.spines[["top", "right"]].set_visible(False)
        axes.invert_yaxis()
    chart.legend(*chart.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    with rc_context({"svg.hashsalt": "ferrule"}):  # The same results give the same bytes.
        chart.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def _select(results: dict[str, Any], precision: str, threads: int) -> list[Case]:
    cases = [c for c in results["cases"] if (c["precision"], c["threads"]) == (precision, threads)]
    return sorted(cases, key=lambda c: (*TUNED, c["model"]).index(c["model"]))


def _medians(case: Case) -> dict[str, float]:
    figures = case["runtimes"]
    return {name: figures[name]["median"] for name in RUNTIMES if "median" in figures.get(name, {})}


def _present(cases: Sequence[Case]) -> list[str]:
    return [name for name in RUNTIMES if any(name in _medians(case) for case in cases)]


def _setting(case: Case) -> str:
    return f"{case['precision']}, {case['threads']} thread{'s' * (case['threads'] > 1)}"


def _title(case: Case) -> str:
    return f"{case['model']}, {_setting(case)}"


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f}"


def _size(count: float) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"


def _latency(cases: Sequence[Case], peak: float | None) -> list[str]:
    names = _present(cases)
    rows = []
    for case in cases:
        row = [case["model"] if case["model"] in TUNED else f"{case['model']} †"]
        for name in names:
            figures = case["runtimes"].get(name, {})
            if "median" not in figures:
                row.append("failed" if figures else "-")
                continue
            median, low, high = (_milliseconds(figures[key]) for key in ("median", "p10", "p90"))
            kind = "" if figures["kind"] == "f32" else f" {figures['kind']}"
            row.append(f"{median} ({low}-{high}){kind}")
        ratio = speed_up(case)
        floor = _milliseconds(case["macs"] / peak / case["threads"]) if peak else "-"
        rows.append([*row, floor, f"{ratio:.2f}" if ratio else "-"])
    header = ["Model", *(RUNTIMES[name].title for name in names), "Floor", "Speed-up"]
    sections = [f"### Latency in ms: {_setting(cases[0])}", table(header, rows)]
    notes = []
    if ratios := [ratio for c in cases if c["model"] in TUNED and (ratio := speed_up(c))]:
        notes.append(
            f"Over {len(ratios)} of the {len(TUNED)} tuning models, the geometric mean speed-up is "
            f"**{statistics.geometric_mean(ratios):.2f}** and the least is {min(ratios):.2f}."
        )
    if any(case["model"] not in TUNED for case in cases):
        notes.append("† Not among the tuning models.")
    return [*sections, " ".join(notes)] if notes else sections


def _footprint(cases: Sequence[Case]) -> list[str]:
    """Ferrule's figures, and in brackets the least that any peer has."""
    columns: list[tuple[str, str, Callable[[float], str]]] = [
        ("Peak memory", "peak_bytes", _size),
        ("Code", "code_bytes", _size),
        ("First result", "first_result_seconds", lambda s: f"{_milliseconds(s)} ms"),
        ("Compile CPU time", "compile_cpu_seconds", lambda s: f"{s:.1f} s"),
        ("Compile memory", "compile_peak_bytes", _size),
    ]

    def cell(case: Case, key: str, show: Callable[[float], str]) -> str:
        runtimes = case["runtimes"]
        figures = {name: runtimes[name][key] for name in _medians(case) if key in runtimes[name]}
        ours = show(figures.pop("ferrule")) if "ferrule" in figures else "-"
        return f"{ours} ({show(min(figures.values()))})" if figures else ours

    rows = [[case["model"], *(cell(case, key, show) for _, key, show in columns)] for case in cases]
    header = ["Model", *(title for title, _, _ in columns)]
    title = f"### Footprint in {cases[0]['precision']}: Ferrule (and the least of any peer)"
    return [title, table(header, rows)]


def _avx2(shares: dict[str, Any]) -> list[str]:
    rows = [
        [model, "-", "-", entry["error"]]
        if "error" in entry
        else [
            model,
            f"{entry['macs_per_second'] / 1e9:.1f}",
            f"{entry['peak'] / 1e9:.1f}",
            f"{entry['share']:.0%}",
        ]
        for model, entry in shares.items()
    ]
    header = ["Model", "GMAC/s", "AVX2 peak", "Share"]
    return ["### Dense f32 convolutions on `x86-64-v3`", table(header, rows)] if rows else []


def _failures(results: dict[str, Any]) -> list[str]:
    lines = [f"- {RUNTIMES[name].title}: {why}" for name, why in results["missing"].items()]
    lines += [
        f"- {RUNTIMES[name].title}, {_title(case)}: `{figures['error']}`"
        for case in results["cases"]
        for name, figures in case["runtimes"].items()
        if "error" in figures
    ]
    return ["### What did not run", "\n".join(lines)] if lines else []


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=RESULTS)
    publish(json.loads(parser.parse_args().results.read_text()))


if __name__ == "__main__":
    main()
