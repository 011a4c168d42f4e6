"""Dynamic attention (Shen et al., NDSS 2024) for unmodified Hugging Face models."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.4.0"

__all__ = [
    "Defence",
    "DefensiveDropout",
    "DynamicAttention",
    "Handle",
    "KnownWords",
    "ProTransformer",
    "Recording",
    "UnsupportedModelError",
    "active_defences",
    "defend",
    "export",
    "is_defended",
    "load",
    "load_undefended",
    "record_attention",
    "replace_attention",
    "stored_defences",
]

if TYPE_CHECKING:
    from .api import Handle, active_defences, defend, is_defended, load, record_attention, replace_attention
    from .defences import Defence, DefensiveDropout, DynamicAttention, KnownWords, ProTransformer
    from .engine.layer import Recording
    from .engine.refusals import UnsupportedModelError
    from .exporting import export
    from .saving import load_undefended, stored_defences
else:
    # Names are imported on first use, because torch takes seconds to import and `dynattn --help` needs none of it.
    def __getattr__(name):
        if name in __all__:
            for home in (".defences", ".api", ".saving", ".engine.layer", ".engine.refusals", ".exporting"):
                module = import_module(home, __name__)
                if hasattr(module, name):
                    globals()[name] = getattr(module, name)
                    return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
