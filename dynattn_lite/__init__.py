"""Dynamic attention (Shen et al., NDSS 2024) for unmodified Hugging Face models."""

from .api import Handle, defend, record_attention, replace_attention
from .defences import Defence, DefensiveDropout, DynamicAttention, KnownWords, ProTransformer
from .engine.layer import Recording
from .engine.refusals import UnsupportedModelError

__version__ = "0.1.0"

__all__ = [
    "Defence",
    "DefensiveDropout",
    "DynamicAttention",
    "Handle",
    "KnownWords",
    "ProTransformer",
    "Recording",
    "UnsupportedModelError",
    "defend",
    "record_attention",
    "replace_attention",
]
