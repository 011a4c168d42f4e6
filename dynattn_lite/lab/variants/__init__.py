"""Defences that exist for experiments alone: controls, and ideas for a better one."""

from ..serving import LabDefence
from .controls import LatentNoise, RandomTokens, Vote
from .keyed import Keyed
from .randomness import is_random
from .rare_words import HideRare

__all__ = [
    "HideRare",
    "Keyed",
    "LabDefence",
    "LatentNoise",
    "RandomTokens",
    "Vote",
    "is_random",
]
