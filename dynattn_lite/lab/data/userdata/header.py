"""Which row, if any, names the columns."""

from collections.abc import Collection

from ..sources import DataError
from .table import Table, listing
from .vocabulary import LABEL_NAMES, LABEL_WORDS, TEXT_NAMES, has_usual_names, is_number, key, last_word


def take_header(table: Table, header: bool | None, asked: set[str], labels: Collection[str]) -> None:
    """Move the header from the rows to the names, and drop any title above it.

    `asked` are the keys of column names that the user gave, and `labels` those of values known to be labels.
    """
    top = [index for index, row in enumerate(table.rows[:50]) if any(row[1:])]
    start = min(top, default=0)
    for index in top:
        keys = set(map(key, table.rows[index]))
        if header is not False and (has_usual_names(keys) or (asked and asked <= keys)):
            start, header = index, True
            break
    if header is None:
        header = _is_header(table, start, labels)
    if start:
        table.notes.append(f"What stands above {table.where(start)} was skipped as a title.")
    if header:
        table.names = table.rows[start]
    else:
        table.names = [""] * max(map(len, table.rows))
        table.notes.append("The first row was read as data; --header makes it the column names.")
    for index in reversed(range(len(table.rows))):
        if index < start or table.rows[index] == table.names:  # joined files repeat their header
            del table.rows[index], table.places[index]


def _is_header(table: Table, at: int, labels: Collection[str]) -> bool:
    row = table.rows[at]
    names = {last_word(value) for value in row if " " not in value}
    has_number = any(map(is_number, row))
    if names & TEXT_NAMES and not has_number:  # the other name may be a class's, as in "text,spam"
        return True
    has_name = bool(names & (TEXT_NAMES | LABEL_NAMES))
    has_label = has_number or not {*LABEL_WORDS, *labels}.isdisjoint(map(key, row))
    if has_label == has_name or row in (["0", "1"], ["", "0", "1"]):  # pandas numbers columns that have no names
        raise DataError(
            f"{table.where(at)} ({listing(row, 4)}) may be column names or data; say which with --header or "
            "--no-header, or give --delimiter if these are not its cells"
        )
    return has_name
