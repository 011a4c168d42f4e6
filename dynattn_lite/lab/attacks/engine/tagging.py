"""NLTK's tagger and universal tags, read from the embedded copy. It tags only the words that an answer depends on."""

from functools import cache, lru_cache
from typing import Any

import numpy as np
from nltk.tag import PerceptronTagger

from ...data import lexicons
from ...support import paths

_FEATURES = PerceptronTagger(load=False)
_LOOKS_AHEAD = 2


def part_of_speech(words: tuple[str, ...], place: int) -> str:
    return str(_table()["universal"].get(_tag(words[: place + 1 + _LOOKS_AHEAD], place), "X"))


@lru_cache(maxsize=4096)
def _tag(words: tuple[str, ...], place: int) -> str:
    """A tag follows from the two before it, so the candidates for one word share most of their work."""
    if place < 0:
        return str(_FEATURES.START[-1 - place])
    certain = _table()["certain"].get(words[place])
    if certain:
        return str(certain)
    earlier = [_tag(words[: each + 1 + _LOOKS_AHEAD], each) for each in (place - 1, place - 2)]
    context = [*_FEATURES.START, *map(_FEATURES.normalize, words), *_FEATURES.END]
    features = _FEATURES._get_features(place, words[place], context, *earlier)
    weights = _table()["weights"]
    scores = np.add.reduce([_weights(feature) for feature in features if feature in weights])
    return _tags()[scores.argmax()]


@cache
def _weights(feature: str) -> Any:
    row = np.zeros(len(_tags()))
    for tag, weight in _table()["weights"][feature].items():
        row[_tags().index(tag)] = weight
    return row


@cache
def _tags() -> list[str]:
    return sorted(_table()["tags"], reverse=True)  # of two that tie, NLTK takes the later


@cache
def _table() -> dict[str, Any]:
    return lexicons.read(paths.bundled("data", "lexicons", "tagger.json.gz"))
