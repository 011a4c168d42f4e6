"""Text attacks. Only `engine` imports TextAttack, and only a running attack of TextAttack's imports `engine`."""

from .edits import apply_edits, share_changed
from .recipe import Recipe
from .running import attack_text

__all__ = ["Recipe", "apply_edits", "attack_text", "share_changed"]
