"""Two pictures of the method: one defended layer, and the tokens that each layer chose."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from .plots import COLOURS, WIDTH

_DEFENCE, _PLAIN, _INK = COLOURS["dynamic attention"], "#eeeeee", "#444444"
_LEFT, _RIGHT, _RESIDUAL = 1.35, 3.4, 0.3
_BOXES = {  # name: x, row, text, whether the defence adds it
    "input": (_LEFT, 0, "a vector for\neach token", False),
    "maps": (_LEFT, 1, "1. attend\nas usual", False),
    "score": (_RIGHT, 1, "2. sum the attention\nthat each token gets", True),
    "choose": (_RIGHT, 2, "3. take the\ntop m tokens", True),
    "draw": (_RIGHT, 3, "draw m\nat random", True),
    "scale": (_LEFT, 2, "4. multiply attention\nto them by β", True),
    "mix": (_LEFT, 3, "mix the tokens'\nvalues", False),
    "output": (_LEFT, 4, "add, normalise,\nfeed forward", False),
}
_PATHS = ("input maps scale mix output", "maps score choose scale", "draw choose")


def overview() -> Figure:
    """One layer from top to bottom, with the defence's steps in its colour."""
    figure, ax = plt.subplots(figsize=(WIDTH, 3.7))
    ax.set(xlim=(0, WIDTH), ylim=(4.45, -0.45))
    ax.axis("off")
    frames: dict[str, Any] = {}
    for name, (x, row, text, added) in _BOXES.items():
        frame = {"boxstyle": "round,pad=0.45", "fc": _DEFENCE if added else _PLAIN, "ec": "none"}
        box = ax.text(x, row, text, ha="center", va="center", color="white" if added else "black", bbox=frame)
        frames[name] = box.get_bbox_patch()
    arrow = {"arrowstyle": "-|>", "color": _INK}
    for start, end in (pair for path in _PATHS for pair in pairwise(path.split())):
        ends = {"patchA": frames[start], "patchB": frames[end]}
        ax.annotate("", _BOXES[end][:2], _BOXES[start][:2], arrowprops=arrow | ends)
    ax.plot([_LEFT, _RESIDUAL, _RESIDUAL], [0, 0, 4], color=_INK, linewidth=1)
    ax.annotate("", (_LEFT, 4), (_RESIDUAL, 4), arrowprops=arrow | {"shrinkA": 0, "patchB": frames["output"]})
    ax.text(_RESIDUAL - 0.05, 2, "the residual path, untouched", rotation=90, ha="right", va="center", color=_INK)
    return figure


def choices(pieces: Sequence[str], chosen: Tensor, planted: Collection[str]) -> Figure:
    """A row for each token and a column for each layer, filled where `chosen`, which is [layers, tokens].

    The text runs down two halves, so that it fits a phone. Tokens in `planted` are in bold, with a star.
    """
    rows, layers = (len(pieces) + 1) // 2, np.arange(1, len(chosen) + 1)
    figure, axes = plt.subplots(1, 2, figsize=(WIDTH, 0.6 + 0.18 * rows))
    for ax, start in zip(axes, (0, rows), strict=True):
        half = pieces[start : start + rows]
        colours = np.where(chosen[:, start : start + rows].T.cpu(), _DEFENCE, _PLAIN)
        ax.scatter(*np.meshgrid(layers, range(len(half))), c=colours.ravel(), marker="s", s=110, linewidths=0)
        ax.set(xticks=layers, xlim=(0.4, len(layers) + 0.6), ylim=(rows - 0.5, -0.5), xlabel="layer")
        ax.set_yticks(range(len(half)), [f"★ {piece}" if piece in planted else piece for piece in half])
        for label, piece in zip(ax.get_yticklabels(), half, strict=True):
            label.set_fontweight("bold" if piece in planted else "normal")
        ax.xaxis.set(ticks_position="top", label_position="top")
        ax.tick_params(length=0)
        ax.spines[:].set_visible(False)
    return figure
