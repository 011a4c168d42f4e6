"""Text attacks. Only `engine` imports TextAttack, and only a running attack imports `engine`."""

from .edits import apply_edits
from .recipe import Recipe

__all__ = ["Recipe", "apply_edits"]
