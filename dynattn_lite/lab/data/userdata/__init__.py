"""A user's own labelled texts: a file as people really save it, a table in memory, or a data set on the hub."""

from .frames import is_table
from .reader import LabelledTexts, Source, read_labelled, title_of

__all__ = ["LabelledTexts", "Source", "is_table", "read_labelled", "title_of"]
