"""The picture of one defended layer."""

from typing import Any

import matplotlib.pyplot as plt

from .plots import COLOURS

_DEFENCE = COLOURS["dynamic attention"]
_BOXES = {  # name: x, y, text, whether the defence adds it
    "input": (0.0, 1, "hidden\nstates", False),
    "maps": (1.7, 1, "attention\nmaps $A_t$", False),
    "score": (1.7, 2.1, "score each\ntoken: $A_s$", True),
    "choose": (3.6, 2.1, "take the\ntop $m$: $\\mathcal{T}$", True),
    "draw": (5.5, 2.1, "draw $m$\nat random", True),
    "scale": (3.6, 1, "scale their\ncolumns by $\\beta$", True),
    "mix": (5.5, 1, "mix values:\n$A'_t V_t$", False),
    "output": (7.2, 1, "add, norm,\nfeed forward", False),
}
_ARROWS = [
    "input maps",
    "maps score",
    "score choose",
    "draw choose",
    "choose scale",
    "maps scale",
    "scale mix",
    "mix output",
]


def overview() -> None:
    _, ax = plt.subplots(figsize=(7.6, 2.6))
    ax.set(xlim=(-0.6, 8), ylim=(-0.15, 2.55))
    ax.axis("off")
    boxes: dict[str, Any] = {}
    for name, (x, y, text, added) in _BOXES.items():
        frame = {"boxstyle": "round,pad=0.45", "fc": _DEFENCE if added else "#eeeeee", "ec": "none"}
        boxes[name] = ax.text(x, y, text, ha="center", va="center", color="white" if added else "black", bbox=frame)
    for start, end in map(str.split, _ARROWS):
        ends = {"patchA": boxes[start].get_bbox_patch(), "patchB": boxes[end].get_bbox_patch()}
        ax.annotate("", _BOXES[end][:2], _BOXES[start][:2], arrowprops={"arrowstyle": "-|>", "color": "#444", **ends})
    ax.plot([0, 0, 7.2], [0.65, 0.2, 0.2], color="#444", linewidth=1)
    ax.annotate("", (7.2, 0.68), (7.2, 0.2), arrowprops={"arrowstyle": "-|>", "color": "#444", "shrinkA": 0})
    ax.text(3.6, 0.1, "residual path, untouched", ha="center", va="top", color="#444")
