"""One figure, from whichever results have been saved."""

import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.options import OURS, RELEASE, TITLES
from benchmarks.streaming import MAX_FIRST_TOKEN, MAX_LAG, p95_of
from benchmarks.throughput import BACK_TO_BACK, median_rate

COLOURS = {
    OURS: "#0072b2",
    RELEASE: "#56b4e9",
    "floor": "#999999",
    "harness": "#e69f00",
    "dbos": "#009e73",
}
MARKERS = {OURS: "o", RELEASE: "D", "harness": "s", "dbos": "^"}
PLOTTED = ("turns", "throughput", "streaming")


def draw(results: Mapping[str, Any], path: Path) -> None:
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    (latency, rate), (lag, first) = figure.subplots(2, 2, height_ratios=(2, 3))
    if "turns" in results:
        medians = {
            system: statistics.median(samples["model"]) * 1000
            for system, samples in results["turns"]["latency"].items()
            if system in TITLES
        }
        _bars(latency, "Median latency to the model, ms (less is better)", medians)
    if "throughput" in results:
        systems = results["throughput"]["runs"][BACK_TO_BACK]
        rates = {name: median_rate(runs) for name, runs in systems.items()}
        _bars(rate, "Plain Turns/s, back to back (more is better)", rates)
    if ladders := results.get("streaming", {}).get("ladders"):
        _ladders(lag, "p95 token lag, ms", ladders, "lag", MAX_LAG)
        _ladders(first, "p95 first token, ms", ladders, "first_token", MAX_FIRST_TOKEN)
        handles, labels = lag.get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside lower center", ncols=5, frameon=False)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_visible(axes.has_data())
    # The same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": OURS}):
        figure.savefig(path, metadata={"Date": None})


def _bars(axes: Axes, title: str, values: Mapping[str, float]) -> None:
    names, colours = [TITLES[name] for name in values], [COLOURS[name] for name in values]
    axes.bar_label(axes.barh(names, list(values.values()), color=colours), fmt="%.0f", padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set_title(title, fontsize=11)


def _ladders(
    axes: Axes, title: str, ladders: Mapping[str, Any], measure: str, limit: float
) -> None:
    for system, ladder in ladders.items():
        axes.plot(
            [rung["conversations"] for rung in ladder],
            [p95_of(rung, measure) * 1000 for rung in ladder],
            marker=MARKERS[system],
            color=COLOURS[system],
            label=TITLES[system],
        )
    axes.axhline(limit * 1000, color="black", linestyle=":", linewidth=1, label="The limit")
    axes.set_xscale("log", base=2)
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.minorticks_off()
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,.0f}")
    axes.set_xlabel("Streaming conversations")
    axes.set_title(title, fontsize=11)
