"""A bar for each loader on one core, from disk. The same results give the same bytes."""

from pathlib import Path
from statistics import median

import matplotlib
from matplotlib.figure import Figure

from benchmarks.compare.report import Results, rates
from benchmarks.compare.setups import DEVICE, HOST, READING, WHOLE_LOADERS

SHOWN = (*WHOLE_LOADERS, DEVICE, READING)
OURS, OTHERS = "#1f6fb2", "#b4bac1"


def draw(loaders: Results, path: Path) -> None:
    """Whiskers reach from the slowest round to the fastest."""
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ttsstream", "font.size": 10}):
        figure = Figure(figsize=(7, 2.6), layout="constrained")
        axes = figure.subplots()
        for place, contender in enumerate(SHOWN):
            own = [rate / 1000 for rate in rates(loaders[contender.label])]
            axes.barh(place, median(own), height=0.65, color=OURS if contender in (HOST, DEVICE) else OTHERS)
            axes.hlines(place, min(own), max(own), color="black", linewidth=0.8)
            axes.annotate(f"{median(own):,.0f}", (max(own), place), (4, 0), textcoords="offset points", va="center")
        names = [f"{each.name}, host side" if each == DEVICE else each.name for each in SHOWN]
        axes.set_yticks(range(len(SHOWN)), names)
        axes.set(xticks=[], xlabel="thousands of mel frames per CPU-second, from disk")
        axes.margins(x=0.1)
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
