"""A sweep as heat maps."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.patches import Rectangle

from ...defences import DynamicAttention
from ..analysis.grids import Grid


def heatmaps(grid: Grid, marked: DynamicAttention) -> None:
    """Ranges of m down and β across, for each measure. `marked` is boxed."""

    def range_of(setting: DynamicAttention) -> str:
        low, high = setting.m
        return (f"{setting.keep:.0%}; " if grid.generates else "") + f"{100 * low:.0f}–{high:.0%}"

    rows, betas = list(dict.fromkeys(map(range_of, grid.settings))), sorted({each.beta for each in grid.settings})
    word = "BLEU" if grid.generates else "accuracy"
    titles = {"adversarial": f"adversarial {word}", "clean": f"clean {word}", "M": "their sum, M"}
    _, axes = plt.subplots(1, 3, figsize=(8, 1.1 + 0.26 * len(rows)), sharey=True)
    for ax, (measure, title) in zip(axes, titles.items(), strict=True):
        cells = pd.DataFrame(np.nan, index=rows, columns=betas)
        for setting in grid.settings:
            cells.loc[range_of(setting), setting.beta] = grid.means(setting)[measure]
        limits: dict[str, Any] = {} if cells.notna().any(axis=None) else {"vmin": 0, "vmax": 1}
        sns.heatmap(cells, annot=True, fmt=".2f", annot_kws={"size": 8}, cmap="cividis", cbar=False, ax=ax, **limits)
        ax.set(title=f"{title}\n(undefended: {grid.means(None)[measure]:.2f})", xlabel="β", ylabel="")
        ax.set_xticklabels([f"{beta:g}" for beta in betas])
        ax.tick_params(length=0)
        if marked in grid.settings:
            corner = (betas.index(marked.beta), rows.index(range_of(marked)))
            ax.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor="#D55E00", linewidth=2.5, clip_on=False))
    axes[0].set_ylabel("$m_a$; range of $m_b$" if grid.generates else "range of m")
    axes[0].tick_params(axis="y", rotation=0)
