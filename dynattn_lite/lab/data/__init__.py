"""Corpora, word lists and a user's own texts."""

from .held import OwnData, labelled
from .sources import DataError, Text, shuffled
from .splits import Data, FileData, as_data

__all__ = ["Data", "DataError", "FileData", "OwnData", "Text", "as_data", "labelled", "shuffled"]
