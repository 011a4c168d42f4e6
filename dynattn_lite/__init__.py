"""Dynamic attention (Shen et al., NDSS 2024) for unmodified Hugging Face models."""

from .api import Handle, defend, is_defended, load, record_attention, replace_attention
from .defences import Defence, DefensiveDropout, DynamicAttention, KnownWords, ProTransformer
from .engine.layer import Recording
from .engine.refusals import UnsupportedModelError
from .saving import stored_defences

__version__ = "0.3.1"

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
    "is_defended",
    "load",
    "record_attention",
    "replace_attention",
    "stored_defences",
]
