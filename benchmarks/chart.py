"""Draws how many times faster than its fastest baseline twoiner is."""

import pathlib
from collections.abc import Mapping

from matplotlib.figure import Figure


def plot_speedups(speedups: Mapping[str, Mapping[str, float]], file: pathlib.Path) -> None:
    figure = Figure((9, 2.8), layout="constrained")
    panels = figure.subplots(1, len(speedups))
    for axes, (job, ratios) in zip(panels, speedups.items(), strict=True):
        bars = axes.barh(list(ratios), list(ratios.values()), 0.6, color="#2f6db3")
        axes.bar_label(bars, fmt="%.1f×", padding=3)
        axes.axvline(1, color="#444444", linewidth=1, linestyle=":")
        axes.set(title=job, xlabel="Speed, where the fastest baseline's is 1")
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=110)
