"""One file a defence: its settings, which are checked when it is made, and its logic."""

from ..engine.hooks import Defence
from .dropout import DefensiveDropout
from .dynamic_attention import DynamicAttention, Ranker
from .known_words import KnownWords
from .protransformer import ProTransformer

__all__ = ["Defence", "DefensiveDropout", "DynamicAttention", "KnownWords", "ProTransformer", "Ranker"]
