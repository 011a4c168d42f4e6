"""Defences that exist for experiments alone: controls, and ideas for a better one."""

from .base import LabDefence
from .controls import LatentNoise, RandomTokens, Vote
from .ideas import HideRare, Keyed, Proofread, RareAndAttended
from .randomness import is_random

__all__ = [
    "HideRare",
    "Keyed",
    "LabDefence",
    "LatentNoise",
    "Proofread",
    "RandomTokens",
    "RareAndAttended",
    "Vote",
    "is_random",
]
