"""Corpora and word lists."""

from .sources import SOURCES, DataError, Text
from .splits import Data

__all__ = ["SOURCES", "Data", "DataError", "Text"]
