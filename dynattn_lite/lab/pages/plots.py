"""One figure style, and the kinds of figure that most chapters need."""

from collections.abc import Mapping
from itertools import cycle
from textwrap import fill
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.ticker import FixedLocator, MaxNLocator, PercentFormatter

from ..metrics import Estimate

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = {
    "none": "#999999",
    "dynamic attention": "#0072B2",
    "tuned": "#56B4E9",
    "the paper's setting": "#0072B2",
    "calibrated": "#56B4E9",
    "default": "#56B4E9",
    "dropout": "#E69F00",
    "fusion": "#009E73",
    "ProTransformer": "#CC79A7",
    "ours": "#D55E00",
    "hiding": "#D55E00",
    "proofread": "#009E73",
    # Controls and attackers reuse colours. Of two names with one colour, the later gets a spare.
    "random tokens": "#009E73",
    "fixed m": "#D55E00",
    "latent noise": "#F0E442",
    "vote": "#222222",
    "undefended": "#999999",
    "plain": "#999999",
    "believes": "#009E73",
    "averages 4": "#D55E00",
    "averages 16": "#222222",
    "confirms": "#CC79A7",
}
_OTHERS = ["#CC79A7", "#D55E00", "#999999", "#F0E442", "#882255", "#332288", "#999933"]  # the last three are Tol's
_MARKERS = "osD^vPX<>"
_LAYOUT = {"figure.dpi": 110, "figure.constrained_layout.use": True, "legend.frameon": False}
STYLE: dict[Any, Any] = {
    **sns.axes_style("ticks"),
    **sns.plotting_context("notebook", font_scale=0.9),
    **_LAYOUT,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def use_style() -> None:
    sns.set_theme(style="ticks", rc=STYLE)


def bars(
    ours: pd.DataFrame, paper: pd.DataFrame | None = None, *, label: str, ax: Any = None, legend: bool = True
) -> None:
    """A group of bars per row and a colour per column, with 95% intervals. Diamonds are the paper's values.

    A missing bar is labelled, so that it cannot pass for zero.
    """
    ax = ax or plt.subplots(figsize=(7, 3.3))[1]
    width = 0.8 / len(ours.columns)
    for place, (name, colour) in enumerate(_colours(ours.columns).items()):
        x = np.arange(len(ours)) - 0.4 + width * (place + 0.5)
        value, low, high = _parts(ours[name])
        ax.bar(x, value, width * 0.92, color=colour, label=name)
        ax.vlines(x, low, high, color="#222", linewidth=1)
        for at, each in zip(x[np.isnan(value)], ours[name][np.isnan(value)], strict=True):
            ax.text(
                at, 0, " not run" if pd.isna(each) else " no data", rotation=90, ha="center", va="bottom", fontsize=7
            )
        if paper is not None and name in paper:
            ax.plot(
                x + width / 4, paper[name].reindex(ours.index), "D", color="black", mfc="white", ms=5, clip_on=False
            )
    if paper is not None:
        ax.plot([], [], "D", color="black", mfc="white", ms=5, label="the paper's value")
    ax.update_datalim([(-0.4, 0), (len(ours) - 0.6, 0)])  # a missing bar at either end keeps its place
    ax.set_xticks(range(len(ours)), [fill(str(name), max(10, 100 // len(ours) - 4)) for name in ours.index])
    _finish(ax, label, ours.iloc[0, 0], legend)


def curves(ours: pd.DataFrame, *, label: str, ax: Any = None, legend: bool = True) -> None:
    """A line per column over the index, with its 95% band."""
    ax = ax or plt.subplots(figsize=(7, 3.3))[1]
    for name, colour in _colours(ours.columns).items():
        value, low, high = _parts(ours[name])
        ax.plot(ours.index, value, color=colour, label=name)
        ax.fill_between(ours.index, low, high, color=colour, alpha=0.15, linewidth=0)
    ax.set_xlabel(ours.index.name)
    _finish(ax, label, ours.iloc[0, 0], legend)


def tradeoff(accuracy: pd.Series, other: pd.Series, *, label: str, ax: Any, legend: bool = True) -> None:
    """A point per defence, with 95% intervals: its clean accuracy across, and another share up."""
    for (name, colour), marker in zip(_colours(accuracy.index).items(), cycle(_MARKERS)):
        x, y = accuracy[name], other[name]
        ax.plot([x.low, x.high], [y.value] * 2, [x.value] * 2, [y.low, y.high], color=colour, linewidth=1, alpha=0.7)
        ax.plot(x.value, y.value, marker, color=colour, mec="#222", mew=0.6, label=name, zorder=3)
    ax.set_xlabel("clean accuracy")
    ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    _finish(ax, label, other.iloc[0], legend)


def frontier(change: pd.Series, fooled: pd.Series, chosen: pd.Series, *, ax: Any) -> None:
    """A point per setting, with 95% intervals: its change in accuracy across, and a rate to be kept low up.

    The first level of the index names the defence. A line joins its unbeaten settings, and the chosen one is ringed.
    """
    for name, colour in _colours(change.index.unique(0)).items():
        (x, left, right), (y, low, high) = 100 * _parts(change[name]), _parts(fooled[name])
        ax.hlines(y, left, right, color=colour, linewidth=0.8, alpha=0.35)
        ax.vlines(x, low, high, color=colour, linewidth=0.8, alpha=0.35)
        best = unbeaten(x, y)
        ax.plot(x[best], y[best], color=colour, label=name)
        ax.plot(x, y, "o", color=colour, ms=4, mec="#222", mew=0.4)
        ax.plot(x[chosen[name]], y[chosen[name]], "o", mfc="none", mec="#222", ms=10)
    ax.set_xscale("symlog", linthresh=3)  # the settings worth having crowd around zero
    ax.xaxis.set_major_locator(FixedLocator([-10, -3, -1, 1, 3]))
    ax.xaxis.set_major_formatter(lambda points, _: f"{points:+.0f}".replace("-", "−"))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def unbeaten(gain: np.ndarray, loss: np.ndarray) -> list[int]:
    """The places of the points that no other matches on both counts and beats on one, by falling gain."""
    places: list[int] = []
    for place in np.lexsort((loss, -gain)):
        if not places or loss[place] < loss[places[-1]]:
            places.append(int(place))
    return places


def _colours(names: pd.Index) -> Mapping[str, str]:
    owners = {COLOURS[name]: name for name in reversed(names) if name in COLOURS}
    free = cycle(colour for colour in _OTHERS if colour not in owners)
    return {name: COLOURS[name] if name in owners.values() else next(free) for name in names}


def _parts(estimates: pd.Series) -> np.ndarray:
    return np.array([(each.value, each.low, each.high) if pd.notna(each) else [np.nan] * 3 for each in estimates]).T


def _finish(ax: Any, label: str, example: Estimate, legend: bool) -> None:
    ax.set_ylabel(label)
    ax.set_ylim(0, 1.02 if example.unit == "%" else None)
    if example.unit == "%":
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    if legend:
        handles, labels = ax.get_legend_handles_labels()
        columns = len(labels) if len("".join(labels)) < 70 else 2
        ax.figure.legend(
            handles, labels, loc="outside upper center", ncols=columns, columnspacing=1.2, handletextpad=0.5
        )
