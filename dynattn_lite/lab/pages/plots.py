"""One figure style, and the kinds of figure that most chapters need. Each is narrow enough to read on a phone."""

from collections.abc import Mapping
from itertools import cycle
from textwrap import fill
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from matplotlib.transforms import ScaledTranslation, blended_transform_factory

from ..metrics import Estimate
from .wording import word

WIDTH = 4.4  # inches, at which 10-point text is 11 pixels high on a phone
# A hue always means one defence. Most are Okabe and Ito's and Tol's, which stay apart under colour blindness.
COLOURS = {
    "none": "#999999",
    "dynamic attention": "#0072B2",
    "tuned": "#56B4E9",
    "default": "#9A8CE0",
    "dropout": "#E69F00",
    "fusion": "#009E73",
    "ProTransformer": "#CC79A7",
    "known words": "#D55E00",
    "adversarial training": "#882255",
    "random tokens": "#44AA99",
    "latent noise": "#F0E442",
}
_SAME = {
    "no defence": "none",
    "undefended": "none",
    "dynamic attention, tuned": "tuned",
    "calibrated": "tuned",
    "dynamic attention, β = 0.6": "default",
    "defended": "default",
    "hardened": "adversarial training",
}
_NEUTRAL = ["#7A6250", "#B59F87", "#E3D5C0", "#3A302A"]  # for whatever has no hue of its own
_MARKERS = "osD^vPX<>"
_PAPERS: dict[str, Any] = {"marker": "D", "ls": "", "color": "black", "mfc": "white", "ms": 5}
STYLE: dict[Any, Any] = {
    **sns.axes_style("ticks"),
    **dict.fromkeys(("font.size", "axes.labelsize", "axes.titlesize", "xtick.labelsize", "ytick.labelsize"), 10),
    "font.sans-serif": ["DejaVu Sans"],
    "figure.figsize": (WIDTH, 3),
    "figure.dpi": 110,
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
    "legend.fontsize": 10,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def use_style() -> None:
    sns.set_theme(style="ticks", rc=STYLE)


def bars(ours: Any, paper: Any = None, *, label: str, ax: Any = None, legend: bool = True) -> Any:
    """A bar for each estimate of a series, or a group for each row of a frame, with 95% intervals.

    Diamonds are the paper's values. A missing bar is labelled, so that it cannot pass for zero. It returns the figure.
    """
    ax = ax or plt.subplots(figsize=(WIDTH, 0.9 + _inches(ours)))[1]
    if isinstance(ours, pd.DataFrame):
        frame, theirs, colours = ours, paper, _colours(ours.columns)
    else:  # one bar a row, each in its own defence's colour
        frame, theirs = ours.to_frame(""), None if paper is None else paper.to_frame("")
        colours = {"": [_hue(row) or _NEUTRAL[1] for row in frame.index]}

    height, unit = 0.8 / len(frame.columns), _unit(frame)
    scale = _scale(unit)
    for place, name in enumerate(frame.columns):
        y = np.arange(len(frame)) - 0.4 + height * (place + 0.5)
        value, low, high = scale * _parts(frame[name])
        ax.barh(y, value, height * 0.9, color=colours[name], label=word(name))
        ax.hlines(y, low, high, color="#111", linewidth=1.2)
        for at, each in zip(y[np.isnan(value)], frame[name][np.isnan(value)], strict=True):
            ax.text(0, at, " not run" if pd.isna(each) else " no data", va="center", fontsize=9)
        if theirs is not None and name in theirs:
            ax.plot(scale * theirs[name].reindex(frame.index), y, clip_on=False, in_layout=False, **_PAPERS)
    if theirs is not None:
        ax.plot([], [], label="the paper's value", **_PAPERS)

    ax.axvline(0, color="#444", linewidth=1)
    ax.set_yticks(range(len(frame)), list(map(_wrapped, frame.index)))
    ax.set(ylim=(len(frame) - 0.5, -0.5), xlabel=fill(label, 30))
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
    if unit == "%":
        ax.set_xlim(0, 1.02)
        ax.xaxis.set_major_locator(MaxNLocator(3, steps=[5]))
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    return _finished(ax, legend)


def panels(ours: Mapping[str, Any], paper: Mapping[str, Any] | None = None, *, label: str = "") -> Figure:
    """`bars` for each title, one under another. Panels of one unit share their scale."""
    heights = [_inches(each) for each in ours.values()]
    figure = plt.figure(figsize=(WIDTH, 0.4 + sum(heights) + 0.55 * len(ours)))
    alike = len({_unit(pd.DataFrame(each)) for each in ours.values()}) == 1
    axes = figure.subplots(len(ours), sharex=alike, height_ratios=heights, squeeze=False)[:, 0]
    for ax, (title, each) in zip(axes, ours.items(), strict=True):
        bars(each, (paper or {}).get(title), label=label if ax is axes[-1] else "", ax=ax, legend=False)
        # From the figure's edge, because the rows' names leave the axes themselves little room.
        above = blended_transform_factory(figure.transFigure, ax.transAxes) + ScaledTranslation(
            0, 0.07, figure.dpi_scale_trans
        )
        ax.text(0.005, 1, word(title), transform=above, weight="bold", size=9.5, in_layout=False)
        ax.set_title(" ")
        ax.tick_params(labelbottom=True)
    _finished(axes[0], legend=True)
    return figure


def curves(ours: pd.DataFrame, *, label: str, ax: Any = None, legend: bool = True) -> Any:
    """A line per column over the index, with its 95% band. It returns the figure."""
    ax = ax or plt.subplots(figsize=(WIDTH, 3.2))[1]
    scale = _scale(_unit(ours))
    for (name, colour), marker in zip(_colours(ours.columns).items(), cycle(_MARKERS)):
        value, low, high = scale * _parts(ours[name])
        ax.plot(ours.index, value, color=colour, marker=marker, ms=4, markevery=1 + len(ours) // 12, label=word(name))
        ax.fill_between(ours.index, low, high, color=colour, alpha=0.15, linewidth=0)
    ax.set_xlabel(ours.index.name)
    _up(ax, label, _unit(ours))
    return _finished(ax, legend)


def _hue(name: Any) -> str | None:
    key = _SAME.get(name, name)
    if str(key).startswith("dynamic attention, β"):
        key = "dynamic attention"
    return COLOURS.get(key)


def _colours(names: pd.Index) -> dict[Any, Any]:
    shades = cycle(_NEUTRAL[1:] if len(names) == 1 else _NEUTRAL)
    return {name: _hue(name) or next(shades) for name in names}


def _wrapped(label: Any) -> str:
    """A row's label in short lines. An equation, such as β = 0, stays on one."""
    return fill(word(label).replace(" = ", "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}"), 20)


def _scale(unit: str) -> int:
    """A difference of shares is drawn in points."""
    return 100 if unit == "points" else 1


def _inches(ours: Any) -> float:
    per_row = 0.16 * len(ours.columns) + 0.1 if isinstance(ours, pd.DataFrame) else 0
    lines = max(_wrapped(name).count("\n") + 1 for name in ours.index)
    return float(len(ours) * max(per_row, 0.07 + 0.18 * lines))


def _parts(estimates: pd.Series) -> np.ndarray:
    """Three rows: the values, and the intervals' lower and upper ends."""
    parts = np.full((3, len(estimates)), np.nan)
    for place, each in enumerate(estimates):
        if pd.notna(each):
            parts[:, place] = each.value, each.low, each.high
    return parts


def _unit(frame: pd.DataFrame) -> str:
    for each in frame.to_numpy().flat:
        if isinstance(each, Estimate):
            return each.unit
    return ""


def _up(ax: Any, label: str, unit: str) -> None:
    ax.set_ylabel(fill(label, 30))
    if unit != "points":
        ax.set_ylim(0, 1.02 if unit == "%" else None)
    if unit == "%":
        ax.yaxis.set_major_formatter(PercentFormatter(1))


def _finished(ax: Any, legend: bool) -> Any:
    figure = ax.figure
    handles = {}
    for each in figure.axes:
        for handle, name in zip(*each.get_legend_handles_labels(), strict=True):
            if name:
                handles[name] = handle
    if legend and handles:
        columns = 2 if max(map(len, handles)) <= 22 else 1
        figure.legend(
            handles.values(), handles, loc="outside upper center", ncols=columns, columnspacing=1, handlelength=1.2
        )
        figure.set_figheight(figure.get_figheight() + 0.2 * ((len(handles) - 1) // columns))
    return figure
