"""Which row, if any, names the columns."""

from collections import Counter
from collections.abc import Collection
from itertools import zip_longest

from ..sources import DataError
from .table import Table, listing
from .vocabulary import LABEL_NAMES, LABEL_WORDS, MISSING, TEXT_NAMES, has_usual_names, is_number, key, last_word

_TOP = 50  # rows in which a header is looked for
_NUMBERED = (["0", "1"], ["", "0", "1"])  # how pandas heads columns that have no names


def take_header(table: Table, header: bool | None, asked: set[str], labels: Collection[str]) -> None:
    """Move the header from the rows to the names, and drop any title above it.

    `asked` are the keys of column names that the user gave, and `labels` those of values known to be labels.
    """
    rows, places = table.rows, table.places
    at = None
    if header is not False:
        at = _find(table, header, asked, labels)
    if at is None:
        start = next((index for index, row in enumerate(rows[:_TOP]) if len(row) > 1), 0)
        names, table.names = None, [""] * max(map(len, rows))
        if header is None:
            table.notes.append("The first row was read as data; --header makes it the column names.")
    else:
        start = at
        names = table.names = rows[at]
    if start:
        table.notes.append(f"What stands above {table.where(start)} was skipped as a title.")
    table.rows, table.places = [], []
    for row, place in zip(rows[start:], places[start:], strict=True):
        if row != names:  # joined files repeat their header
            table.rows.append(row)
            table.places.append(place)
    repeats = len(rows) - start - len(table.rows) - 1
    if repeats > 0:
        table.notes.append(f"Repeats of the header were skipped ({repeats:,}).")
    if names and all(len(row) == len(names) + 1 and row[0] == str(n) for n, row in enumerate(table.rows, 1)):
        table.names = ["", *names]  # R gives its row numbers no cell in the header


def _find(table: Table, header: bool | None, asked: set[str], labels: Collection[str]) -> int | None:
    """The row with the usual names, or else the row above the first that holds a label."""
    if table.rows[0] in _NUMBERED:
        table.notes.append("The first row only numbers the columns and was skipped; --no-header keeps it.")
        return 0
    counts: Counter[tuple[int, str]] = Counter()
    for row in set(map(tuple, table.rows[:1000])):
        counts.update((column, key(value)) for column, value in enumerate(row) if value)
    known = {*LABEL_WORDS, *MISSING, *labels}

    first_data = None
    candidates = []  # the rows above it
    labelled = 0
    for index, row in enumerate(table.rows[:_TOP]):
        keys = list(map(key, row))
        if sum(map(bool, row)) < 2:
            continue
        if labelled < 2 and (has_usual_names(keys) or (asked and asked <= set(",".join(keys).split(",")))):
            return index
        recurs = any(counts[cell] > 1 for cell in enumerate(keys))  # as a label does, and a name does not
        labelled += recurs
        if first_data is None:
            if recurs or any(map(is_number, keys)) or (known.intersection(keys) and TEXT_NAMES.isdisjoint(keys)):
                first_data = index
            else:
                candidates.append(index)
    if not candidates:
        return (first_data or 0) if header else None
    above = candidates[-1]
    if first_data is None:
        above = candidates[0]
    if header is None and (TEXT_NAMES | LABEL_NAMES).isdisjoint(map(last_word, table.rows[above])):
        _check_unusual_names(table, above)
    return above


def _check_unusual_names(table: Table, at: int) -> None:
    """A row with a sentence in it, or with a gap where other rows have a value, may be data with a rare label."""
    names = table.rows[at]
    for column, (name, value) in enumerate(zip_longest(names, table.rows[-1], fillvalue="")):
        is_sentence = len(name.split()) > 3 and not name.endswith("?")
        is_gap = 0 < column < len(names) and value and not name
        if is_sentence or is_gap:
            raise DataError(
                f"{table.where(at)} ({listing(names, 4)}) may be column names or data; "
                "say which with --header or --no-header"
            )
    table.notes.append(f"{table.where(at).capitalize()} was read as the column names; --no-header makes it data.")
