"""A bar for each loader on one core, from disk. The same results give the same bytes."""

from pathlib import Path
from statistics import median

import matplotlib
from matplotlib.figure import Figure

from benchmarks.compare.report import Results, rates
from benchmarks.compare.setups import CLASSIC, DEVICE, HOST, INDEXED_LHOTSE, PEERS

OURS, OTHERS = "#1f6fb2", "#b4bac1"


def draw(heats: Results, path: Path) -> None:
    """Whiskers reach from the slowest round to the fastest."""
    loaders = heats["paths"] | heats["peers"]
    shown = [each for each in (CLASSIC, INDEXED_LHOTSE, *PEERS, HOST, DEVICE) if each.label in loaders]
    shown.sort(key=lambda each: median(rates(loaders[each.label])))
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ttsstream", "font.size": 10}):
        figure = Figure(figsize=(7, 0.8 + 0.3 * len(shown)), layout="constrained")
        axes = figure.subplots()
        for place, contender in enumerate(shown):
            own = [rate / 1000 for rate in rates(loaders[contender.label])]
            axes.barh(place, median(own), height=0.65, color=OURS if contender in (HOST, DEVICE) else OTHERS)
            axes.hlines(place, min(own), max(own), color="black", linewidth=0.8)
            axes.annotate(f"{median(own):,.0f}", (max(own), place), (4, 0), textcoords="offset points", va="center")
        names = [f"{each.name}, the CPU's part" if each == DEVICE else each.name for each in shown]
        axes.set_yticks(range(len(shown)), names)
        axes.set(xticks=[], xlabel="thousands of mel frames per CPU-second, from disk")
        axes.margins(x=0.1)
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
