"""Draw rates as bars, for docs/performance.md."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

OURS = "#1f6fb2"
PEERS = "#b0b7bf"


def draw(panels: Mapping[str, Mapping[str, float]], path: Path) -> None:
    """One panel for each title, side by side. All have the same contenders."""
    figure = Figure(figsize=(8, 2.4), layout="constrained")
    for axes, (title, rates) in zip(figure.subplots(1, len(panels), sharey=True), panels.items()):
        colours = [OURS if name.startswith("mwpool") else PEERS for name in rates]
        axes.barh(list(rates), list(rates.values()), color=colours)
        axes.set(title=title, xlabel="requests per second", ylim=(len(rates) - 0.4, -0.6))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mwpool"}):
        figure.savefig(path, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
