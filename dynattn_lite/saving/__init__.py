"""A defended or hardened model's folder: what ``save_pretrained`` adds to it, and how it is read back."""

from .adapters import check_adapter_is_whole
from .guard import plain_adapter_config, plain_options
from .manifest import FILE
from .reading import load_undefended, stored_defences
from .writing import mark_hardened, saver

__all__ = [
    "FILE",
    "check_adapter_is_whole",
    "load_undefended",
    "mark_hardened",
    "plain_adapter_config",
    "plain_options",
    "saver",
    "stored_defences",
]
