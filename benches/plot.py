#!/usr/bin/env python3
"""Redraws lateness.svg and scaling.svg from the benchmark's JSON. Needs matplotlib.

    cargo bench -- sparse storm scale --all --json target/timers.json
    python3 benches/plot.py target/timers.json

A plot whose workloads are not in the file is left as it is.
"""

import argparse
import json
import math
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullLocator

DOCS = Path(__file__).resolve().parent.parent / "docs"

# Colours from Okabe and Ito's palette for colour-blind readers. Markers tell the timers apart too.
OURS = {"color": "#d55e00", "zorder": 3}
STYLES = {
    "tourbillon": {**OURS, "marker": "o", "linewidth": 2.4},
    "tourbillon-spin": {**OURS, "linestyle": "--", "label": "tourbillon, spin 100 µs"},
    "tourbillon-coalesce": {**OURS, "linestyle": ":", "label": "tourbillon, coalesce 1 ms"},
    "against": {"color": "#999999", "marker": "o", "label": "tourbillon, other build"},
    "scheduled-thread-pool": {"color": "#009e73", "marker": "s"},
    "tokio-task": {"color": "#0072b2", "marker": "^", "label": "tokio task"},
    "tokio-sleep": {"color": "#56b4e9", "marker": "v", "label": "tokio Sleep"},
    "jdk": {"color": "#cc79a7", "marker": "D", "label": "JDK executor"},
    "fork-join-pool": {"color": "#e69f00", "marker": "P", "label": "JDK ForkJoinPool"},
    "netty": {"color": "#333333", "marker": "x", "label": "Netty wheel"},
}

SETTINGS = {
    # Its own background keeps a plot legible on a page of any colour.
    "savefig.facecolor": "white",
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "lines.markersize": 4,
    # Text as text and fixed ids: the same JSON gives the same small file.
    "svg.fonttype": "none",
    "svg.hashsalt": "tourbillon",
}


def curves(workload, prefix):
    """Each timer's medians whose keys are `prefix` and a number, as points (number, median)."""
    for timer in sorted(workload, key=list(STYLES).index):
        medians = workload[timer]["median"].items()
        points = [(float(key[len(prefix):]), y) for key, y in medians if key.startswith(prefix)]
        if points:
            yield timer, sorted(points)


def draw(axes, timer, points):
    seconds = [(x, nanos / 1e9) for x, nanos in points]
    axes.plot(*zip(*seconds), **{"label": timer, **STYLES[timer]})


def label_times(axes, title, ticks_in_decade):
    axes.set_yscale("log")
    axes.set_ylabel(title)
    axes.yaxis.set_major_locator(LogLocator(subs=ticks_in_decade, numticks=99))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(EngFormatter(unit="s"))


def nines(percentile):
    """A position that gives the tail room: 1 for p90, 2 for p99, and so on."""
    return -math.log10(1 - percentile / 100)


def lateness(figure, workloads):
    # Each panel ends where its sample still has a few timers beyond the percentile.
    panels = [
        ("sparse", "Sparse: 2,000 timers over two seconds", 99.9),
        ("storm", "Storm: a million timers in one second", 99.99),
    ]
    pair = figure.subplots(1, 2, sharey=True)
    for axes, (name, title, last) in zip(pair, panels):
        for timer, points in curves(workloads[name], "p"):
            draw(axes, timer, [(nines(p), late) for p, late in points if p <= last])
        ticks = [p for p in (50, 90, 99, 99.9, 99.99) if p <= last]
        axes.set_xticks([nines(p) for p in ticks], [str(p) for p in ticks])
        axes.set(title=title, xlabel="percentile")
    label_times(pair[0], "lateness (lower is better)", [1])


def scaling(figure, workloads):
    axes = figure.subplots()
    for timer, points in curves(workloads["scale"], "pending"):
        draw(axes, timer, points)
    axes.set(
        title="Scheduling one timer and cancelling another, on one thread",
        xlabel="pending timers",
        xscale="log",
    )
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:,.0f}")
    label_times(axes, "time per pair (lower is better)", [1, 2, 3, 5, 7])


PLOTS = {lateness: {"sparse", "storm"}, scaling: {"scale"}}


def render(plot, results):
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    plot(figure, results["workloads"])
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.axes[-1].legend(lines.values(), lines, loc="center left", bbox_to_anchor=(1, 0.5))
    if results["quick"]:
        figure.suptitle("Shrunk by --quick: these figures measure nothing")
    return figure


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("json", type=Path, help="written by cargo bench -- --json")
    parser.add_argument("--out", type=Path, default=DOCS, help="output folder (default: docs)")
    parser.add_argument("--png", action="store_true", help="write PNG instead of SVG")
    options = parser.parse_args()

    try:
        results = json.loads(options.json.read_text(encoding="utf-8"))
        plots = [plot for plot, needs in PLOTS.items() if needs <= set(results["workloads"])]
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read results from {options.json}: {error}")
    if not plots:
        parser.error(f"{options.json} has neither sparse and storm, nor scale")

    matplotlib.rcParams.update(SETTINGS)
    options.out.mkdir(parents=True, exist_ok=True)
    for plot in plots:
        path = options.out / f"{plot.__name__}.{'png' if options.png else 'svg'}"
        render(plot, results).savefig(path, dpi=120, metadata={"Date": None, "Creator": None})
        print(path)


if __name__ == "__main__":
    main()
