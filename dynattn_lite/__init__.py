"""Dynamic attention (Shen et al., NDSS 2024) for unmodified Hugging Face models."""

from .api import Handle, defend, record_attention, replace_attention
from .defences import DefensiveDropout, DynamicAttention, KnownWords, ProTransformer
from .engine.attach import UnsupportedModelError
from .engine.layer import Recording

__version__ = "0.1.0"

__all__ = [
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
