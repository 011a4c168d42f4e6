"""The models under attack: loading, training, caching and querying them."""

from .spec import Victim
from .store import load_victim

__all__ = ["Victim", "load_victim"]
