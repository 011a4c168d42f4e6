"""Turns experiments into records: finds those that exist, and has workers measure the rest."""

from .lab import Lab

__all__ = ["Lab"]
