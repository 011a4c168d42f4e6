"""A view that steps through recorded layers and draws. It carries its own data, so it needs no kernel or server."""

import json
from collections.abc import Mapping, Sequence
from html import escape
from importlib import resources
from typing import NamedTuple

import torch
from IPython.display import display
from torch import Tensor

from ...engine.layer import Recording
from .plots import COLOURS


class Steps(NamedTuple):
    """Several draws on one text.

    Attributes:
        pieces: The text's tokens.
        recording: One defended pass, with a row of the batch for each draw.
        confidence: For each k from 0, each draw's probability of the true label with the first k layers defended.
    """

    pieces: Sequence[str]
    recording: Recording
    confidence: Sequence[Tensor]


def explore(texts: Mapping[str, Steps]) -> None:
    display({"text/html": html(texts), "text/plain": "(an interactive view)"}, raw=True)


def html(texts: Mapping[str, Steps]) -> str:
    data = json.dumps([_data(name, steps) for name, steps in texts.items()], separators=(",", ":"))
    page = resources.files(__package__).joinpath("explorer.html").read_text(encoding="utf-8")
    return page.replace("@COLOUR", COLOURS["dynamic attention"]).replace("@DATA", escape(data))


def _data(name: str, steps: Steps) -> dict[str, object]:
    own = steps.recording.candidates[0][0].cpu()
    scores, chosen = (torch.stack(each, 1).cpu()[..., own] for each in (steps.recording.scores, steps.recording.chosen))
    confidence = torch.stack(list(steps.confidence), 1)
    if confidence.shape[1] != chosen.shape[1] + 1:
        raise ValueError(f"{name!r} needs one confidence for the undefended model, and one more for each layer")
    return {
        "name": name,
        "pieces": [piece for piece, kept in zip(steps.pieces, own, strict=True) if kept],
        "scores": (100 * scores / scores.amax(-1, keepdim=True)).round().int().tolist(),
        "chosen": [[layer.nonzero().flatten().tolist() for layer in draw] for draw in chosen],
        "confidence": [[round(value, 3) for value in draw] for draw in confidence.tolist()],
    }
