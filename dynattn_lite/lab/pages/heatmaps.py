"""A sweep as heat maps, one under another."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ...defences import DynamicAttention
from ..analysis.grids import Grid
from .plots import COLOURS, WIDTH

_SHADES = LinearSegmentedColormap.from_list("shades", ["#FFFFFF", "#DDCDB5", "#A38B73"])  # light enough for black text
_ROW = 0.19  # inches


def heatmaps(grid: Grid, marked: DynamicAttention, measures: Sequence[str] = ("adversarial", "clean", "M")) -> Figure:
    """A map for each measure, with ranges of m down and β across. Darker is better, and `marked` is boxed."""
    places = {each: (_range(each, grid.generates), each.beta) for each in grid.settings}
    rows = list(dict.fromkeys(row for row, _ in places.values()))
    betas = sorted({each.beta for each in grid.settings})
    means = pd.DataFrame(map(grid.means, places), pd.MultiIndex.from_tuples(list(places.values())))
    figure = plt.figure(figsize=(WIDTH, 0.3 + len(measures) * (0.7 + _ROW * len(rows))))
    for ax, measure in zip(figure.subplots(len(measures), squeeze=False)[:, 0], measures, strict=True):
        form = ".2f" if grid.generates or measure == "M" else ".0%"
        _draw(ax, means[measure].unstack().reindex(index=rows, columns=betas), form)
        title = grid.titles[measure]
        ax.set_title(f"{title[0].upper()}{title[1:]}\n(no defence: {_cell(grid.means(None)[measure], form)})", size=9.5)
        ax.set_ylabel("$m_a$; range of $m_b$" if grid.generates else "range of m")
        if marked in places:
            corner = betas.index(marked.beta), rows.index(places[marked][0])
            ax.add_patch(Rectangle(corner, 1, 1, fill=False, ec=COLOURS["dynamic attention"], lw=2.2, clip_on=False))
    figure.axes[-1].set_xlabel("β")
    return figure


def _draw(ax: Any, cells: pd.DataFrame, form: str) -> None:
    ax.pcolormesh(cells.to_numpy(), cmap=_SHADES)
    for (row, column), value in np.ndenumerate(cells.to_numpy()):
        ax.text(column + 0.5, row + 0.55, _cell(value, form), c="k", ha="center", va="center", size=9, in_layout=False)
    ax.set_xticks(np.arange(cells.shape[1]) + 0.5, [f"{beta:g}" for beta in cells.columns])
    ax.set_yticks(np.arange(len(cells)) + 0.5, cells.index, size=9)
    ax.invert_yaxis()
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)


def _cell(value: float, form: str) -> str:
    return "no data" if np.isnan(value) else format(value, form)


def _range(setting: DynamicAttention, generates: bool) -> str:
    low, high = setting.m
    return f"{setting.keep:.0%}; " * generates + f"{100 * low:.0f}–{high:.0%}"
