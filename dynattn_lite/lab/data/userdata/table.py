"""What every format is read into, and how large it may be."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, time
from typing import Self

from ..sources import DataError

MAX_BYTES = 500_000_000  # after decompression
MAX_ROWS = 2_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 50_000_000
MAX_TEXT = 1_000_000  # characters

_LINE_END = re.compile(r"\r\r?\n|\r")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


class Unreadable(str):
    """Says what is wrong with a cell. That is an error only if its column is chosen."""


@dataclass
class Table:
    """Rows of strings, none of them wholly blank."""

    rows: list[list[str]] = field(default_factory=list)
    places: list[int | str] = field(default_factory=list)  # where the user finds each row
    unit: str = "row"  # what a place counts
    names: list[str] = field(default_factory=list)  # empty while the header, if there is one, is among the rows
    delimiter: str = ""
    names_before_numbers: bool = False  # a DataFrame's columns may be called 0, 1, 2
    notes: list[str] = field(default_factory=list)  # each choice that was made in reading it
    class_names: dict[str, list[str]] = field(default_factory=dict)  # what a column's numbers stand for

    def fill(self, rows: Iterable[tuple[int | str, Sequence[object]]]) -> Self:
        cells = size = 0
        for place, values in rows:
            row = list(map(cell, values))
            length = sum(map(len, row))
            if length:
                self.rows.append(row)
                self.places.append(place)
            cells += len(row) or 1
            size += length
            check_size(size=size, rows=len(self.rows), columns=len(row), cells=cells)
        return self

    def column(self, index: int) -> list[str]:
        return [row[index] if index < len(row) else "" for row in self.rows]

    def cells(self, index: int) -> list[str]:
        """A column that has been chosen, so that each of its cells must be usable."""
        cells = self.column(index)
        for row, value in enumerate(cells):
            if isinstance(value, Unreadable):
                raise DataError(f"{self.where(row)} has {value}")
            if len(value) > MAX_TEXT:
                raise DataError(f"{self.where(row)} has {len(value):,} characters, over the limit of {MAX_TEXT:,}")
        return cells

    def title(self, index: int) -> str:
        return self.names[index] or f"column {index + 1}"

    def saved_names(self, index: int) -> list[str] | None:
        return self.class_names.get(self.title(index))

    def where(self, row: int) -> str:
        return f"{self.unit} {self.places[row]}"


def check_size(*, size: int = 0, rows: int = 0, columns: int = 0, cells: int = 0) -> None:
    if size > MAX_BYTES:
        raise DataError(f"it is over the limit of {MAX_BYTES / 1e6:g} MB after decompression; save a sample of it")
    if rows > MAX_ROWS or columns > MAX_COLUMNS or cells > MAX_CELLS:
        limit = f"{MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells"
        raise DataError(f"it is over the limit of {limit}; save a sample of it")


def cell(value: object) -> str:
    """The value as it would stand in a clean CSV file."""
    if isinstance(value, Unreadable):
        return value
    if isinstance(value, str):
        if "\r" in value:
            value = _LINE_END.sub("\n", value)
        if not value.isascii():  # tokenizers refuse half an emoji, and joined files hold several byte-order marks
            value = _HALF_CHARACTER.sub("\ufffd", value).strip("\ufeff")
        return value.replace("\0", "").strip()
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return cell(value.tolist())
    if value in (None, []) or value != value:
        return ""
    if isinstance(value, bytes):
        return cell(value.decode(errors="replace"))
    if isinstance(value, list) and len(value) == 1:
        return cell(value[0])
    if isinstance(value, list | dict):
        return Unreadable("several values where one text or label is expected")
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value)


def show(value: object) -> str:
    """Quoted, short and on one line."""
    text = str(value)
    if len(text) > 40:
        text = text[:37] + "..."
    return repr(text)


def listing(values: Iterable[object], most: int = 12, shown: Callable[[object], str] = show) -> str:
    values = list(values)
    text = ", ".join(map(shown, values[:most]))
    if len(values) > most:
        text += f" and {len(values) - most:,} more"
    return text


@contextmanager
def failing_as(problem: str) -> Iterator[None]:
    """Turns any of the many ways in which a format's library fails into one line."""
    try:
        yield
    except DataError:
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:400]
        raise DataError(f"{problem} ({cause})") from error
